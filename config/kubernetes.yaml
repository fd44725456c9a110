# Three instances, for a Kafka and a PostgreSQL that you already run. They need the Secret "docfold",
# which docs/deployment.md shows how to create.

# This headless service gives each pod the name by which the others call it.
apiVersion: v1
kind: Service
metadata:
  name: docfold-peers
spec:
  clusterIP: None
  # A pod owns partitions before it is ready, so its name must resolve by then.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: docfold
  ports:
    - name: http
      port: 7070
---
# Clients call this service, which leads only to pods that are ready.
apiVersion: v1
kind: Service
metadata:
  name: docfold
spec:
  selector:
    app.kubernetes.io/name: docfold
  ports:
    - name: http
      port: 7070
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: docfold
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: docfold
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: docfold
spec:
  serviceName: docfold-peers
  replicas: 3
  # A pod that is not ready does not keep the others from starting. Updates still replace one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: docfold
  template:
    metadata:
      labels:
        app.kubernetes.io/name: docfold
    spec:
      # This must be above shutdown-timeout.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # Otherwise each service named docfold-* adds DOCFOLD_* variables, which could pass for settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: docfold
      containers:
        - name: docfold
          image: docfold:0.1.0
          args: [serve]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: DOCFOLD_ADVERTISED_URL
              value: http://$(POD_NAME).docfold-peers.$(POD_NAMESPACE).svc:7070
            - name: DOCFOLD_CONFIG
              value: /etc/docfold/docfold.toml
            - name: DOCFOLD_TOKEN_FILE
              value: /etc/docfold/tokens
            - name: DOCFOLD_READ_TOKEN_FILE
              value: /etc/docfold/read-tokens
            - name: DOCFOLD_METRICS_TOKEN_FILE
              value: /etc/docfold/metrics-tokens
            - name: DOCFOLD_LOG_FORMAT
              value: json
          ports:
            - name: http
              containerPort: 7070
          # A start may take an hour, because it can include a migration of the data.
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          # These suit the default memory-budget, and a processor that runs elsewhere.
          resources:
            requests:
              cpu: "1"
              memory: 512Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/docfold
            - name: secrets
              mountPath: /etc/docfold
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: secrets
          secret:
            secretName: docfold
            # This is 0440 in octal.
            defaultMode: 288
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
