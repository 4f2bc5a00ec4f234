# Two replicas, on a PostgreSQL and a bucket of yours.
#
# kubectl create secret generic jitserve --from-literal=JITSERVE_API_KEY=... \
#     --from-literal=JITSERVE_DATABASE_URL=postgresql://... \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
# kubectl apply -f docker/kubernetes-replicas.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jitserve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: jitserve
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jitserve
    spec:
      # Otherwise the Service below would set JITSERVE_PORT to "tcp://...".
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35 # longer than the pause below and --drain-seconds
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: jitserve
          image: jitserve:0.1.0 # replace with yours, built with the extras postgres and s3
          args: [serve, --config, /config/jitserve.toml]
          ports:
            - name: http
              containerPort: 8000
          envFrom:
            - secretRef: {name: jitserve}
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]} # until the Service has stopped sending it requests
          # The number of threads follows the CPU limit.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 4
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: jitserve}
        - name: data # only copies
          emptyDir: {}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: jitserve
data:
  jitserve.toml: |
    files_url = "s3://your-bucket/jitserve"

    [modules.ranker]
    path = "s3://your-bucket/models/ranker.pt"
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: jitserve
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: jitserve
---
apiVersion: v1
kind: Service
metadata:
  name: jitserve
spec:
  selector:
    app.kubernetes.io/name: jitserve
  ports:
    - {name: http, port: 8000, targetPort: http}
