# kubectl apply -f docker/kserve.yaml, and then name `runtime: jitserve` in an InferenceService.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: jitserve
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8080"
  supportedModelFormats:
    # Not chosen by itself, since other runtimes take eager models under this name.
    - name: pytorch
      version: "1"
      autoSelect: false
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: jitserve:0.1.0 # replace with the name that you pushed
      args: [serve, /mnt/models, --port=8080]
      ports:
        - containerPort: 8080
          protocol: TCP
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 4Gi}
      readinessProbe:
        httpGet: {path: /readyz, port: 8080}
        periodSeconds: 5
        timeoutSeconds: 3
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: data
      emptyDir: {}
    - name: tmp
      emptyDir: {}
