# A Ray cluster for the KubeRay operator, and a server in front of it. Every pod runs one image,
# which is the usual one with Ray added:
#
#   FROM jitserve
#   USER root
#   RUN /usr/local/bin/python -m pip --python /opt/jitserve/bin/python install ray==2.61.0
#   USER 10001:10001
#
# kubectl create secret generic jitserve --from-literal=api-key=... --from-literal=ray-token=...
# kubectl apply -f docker/kuberay.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: jitserve-ray
data:
  # A head without this file in its home asks the clouds' metadata addresses where it is.
  ray_bootstrap_config.yaml: "{}"
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: jitserve
spec:
  rayVersion: 2.61.0
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # keeps replicas off the head
      include-dashboard: "false"
    template:
      spec:
        enableServiceLinks: false
        containers:
          - name: ray
            image: &image jitserve-ray:0.1.0 # replace with the name that you pushed
            env: &environment
              - {name: HOME, value: /tmp}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              - {name: RAY_USAGE_STATS_REPORT_URL, value: none}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: jitserve, key: ray-token}
            resources:
              limits: {cpu: "1", memory: 2Gi}
            # The operator's own probes need the dashboard's packages.
            readinessProbe: &head-probe
              tcpSocket: {port: 6379}
              failureThreshold: 12
            livenessProbe: *head-probe
            volumeMounts:
              - name: bootstrap
                mountPath: /tmp/ray_bootstrap_config.yaml
                subPath: ray_bootstrap_config.yaml
        volumes:
          - name: bootstrap
            configMap: {name: jitserve-ray}
  workerGroupSpecs:
    - groupName: models
      replicas: 2
      minReplicas: 2
      maxReplicas: 8
      rayStartParams:
        node-manager-port: "6380"
      template:
        spec:
          enableServiceLinks: false
          containers:
            - name: ray
              image: *image
              env: *environment
              resources:
                limits: {cpu: "4", memory: 8Gi}
              readinessProbe: &worker-probe
                tcpSocket: {port: 6380}
                failureThreshold: 12
              livenessProbe: *worker-probe
---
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
      enableServiceLinks: false
      securityContext:
        fsGroup: 10001
      containers:
        - name: jitserve
          image: jitserve-ray:0.1.0
          # The server must be on a node of the cluster. This one has no CPUs for replicas.
          command: [sh, -c]
          args:
            - >-
              ray start --address="$JITSERVE_RAY_ADDRESS" --num-cpus=0
              --object-store-memory=1000000000
              && exec jitserve serve --runner ray
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: HOME, value: /tmp}
            - {name: JITSERVE_RAY_ADDRESS, value: "jitserve-head-svc:6379"}
            - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            - {name: RAY_AUTH_MODE, value: token}
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: jitserve, key: ray-token}
            - name: JITSERVE_API_KEY
              valueFrom:
                secretKeyRef: {name: jitserve, key: api-key}
          resources:
            limits: {cpu: "2", memory: 4Gi}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: object-store, mountPath: /dev/shm}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: jitserve}
        - name: object-store
          emptyDir: {medium: Memory}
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
