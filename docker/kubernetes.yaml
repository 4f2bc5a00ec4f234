# kubectl create secret generic jitserve --from-literal=api-key=...
# kubectl apply -f docker/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jitserve
spec:
  # One server at a time may use a data directory.
  replicas: 1
  strategy:
    type: Recreate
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
      terminationGracePeriodSeconds: 30 # longer than --drain-seconds
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: jitserve
          image: jitserve:0.1.0 # replace with the name that you pushed
          args: [serve]
          ports:
            - name: http
              containerPort: 8000
          env:
            - name: JITSERVE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: jitserve
                  key: api-key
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
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: jitserve
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: jitserve
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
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
