# Three brokers that all vote, for clients inside the cluster, without TLS or SASL.
# Set the image, the size of the volumes and the resources. docs/guide/deploying.md has the rest.
apiVersion: v1
kind: Service
metadata:
  name: tailrace
spec:
  clusterIP: None
  # No broker is ready until the voters have found each other by these names.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tailrace
  ports:
    - name: kafka
      port: 9092
    - name: controller
      port: 9093
    - name: http
      port: 9404
---
apiVersion: v1
kind: Service
metadata:
  name: tailrace-bootstrap
spec:
  selector:
    app.kubernetes.io/name: tailrace
  ports:
    - name: kafka
      port: 9092
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tailrace
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tailrace
---
# Whoever reaches the controller port can change all metadata, so only the brokers may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tailrace
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tailrace
  ingress:
    - ports:
        - port: 9092
        - port: 9404
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: tailrace
      ports:
        - port: 9093
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tailrace
spec:
  serviceName: tailrace
  replicas: 3
  # A new cluster forms only once every voter runs.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: tailrace
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tailrace
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        # If this denies io_uring, the broker warns and uses epoll.
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: tailrace
      containers:
        - name: tailrace
          image: tailrace:0.1.0
          args: [serve]
          env:
            - name: POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # The label needs Kubernetes 1.28.
            - name: KAFKA_NODE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: DOMAIN
              value: tailrace.$(NAMESPACE).svc
            - name: KAFKA_PROCESS_ROLES
              value: broker,controller
            - name: KAFKA_CONTROLLER_QUORUM_VOTERS
              value: 0@tailrace-0.$(DOMAIN):9093,1@tailrace-1.$(DOMAIN):9093,2@tailrace-2.$(DOMAIN):9093
            - name: KAFKA_CONTROLLER_LISTENER_NAMES
              value: CONTROLLER
            - name: KAFKA_LISTENERS
              value: PLAINTEXT://:9092,CONTROLLER://:9093
            - name: KAFKA_ADVERTISED_LISTENERS
              value: PLAINTEXT://$(POD).$(DOMAIN):9092
            - name: KAFKA_TAILRACE_HTTP_LISTENER
              value: 0.0.0.0:9404
            - name: KAFKA_LOG_DIRS
              value: /var/lib/tailrace/data
            - name: KAFKA_DEFAULT_REPLICATION_FACTOR
              value: "3"
            - name: KAFKA_MIN_INSYNC_REPLICAS
              value: "2"
          ports:
            - name: kafka
              containerPort: 9092
            - name: controller
              containerPort: 9093
            - name: http
              containerPort: 9404
          # A shard runs for each whole CPU of the limit. Most of the memory becomes page cache.
          resources:
            requests:
              cpu: "2"
              memory: 8Gi
            limits:
              cpu: "2"
              memory: 8Gi
          # It answers during recovery too, so there is no need for a startup probe.
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          # It passes once the replicas are back in sync, which is what makes a rolling update safe.
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/tailrace
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
