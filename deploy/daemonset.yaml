# One agent on each node. Set the image and the server, and apply it in a namespace whose
# pod security level is `privileged`, which hostPID takes. docs/deploying.md explains each capability.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: stackreel
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: stackreel
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stackreel
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: registry.example/stackreel
          args:
            - agent
            - --all
            - --sample-rate=19
            - --push=http://pyroscope.monitoring:4040
            - --label=host=$(NODE_NAME)
            - --spool-dir=/var/lib/stackreel/spool
            - --symbol-cache-dir=/var/lib/stackreel/symbols
            - --metrics-listen=$(POD_IP):9464
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - name: metrics
              containerPort: 9464
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The runtimes' own profiles let a container inspect only processes under the same one.
            # Before Kubernetes 1.30, use the annotation container.apparmor.security.beta.kubernetes.io/agent instead.
            appArmorProfile:
              type: Unconfined
            capabilities:
              drop: [ALL]
              # Remove SYS_RESOURCE if all nodes have Linux 5.11 or later. Remove SYS_ADMIN if on all of them
              # kernel.perf_event_paranoid is 2 or less; on stock Debian and Ubuntu it is more.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, IPC_LOCK, SYS_RESOURCE, SYS_ADMIN]
          volumeMounts:
            - name: state
              mountPath: /var/lib/stackreel
            # The paths in these two name the node's pods and containers. No log is opened.
            - name: pod-logs
              mountPath: /var/log/pods
              readOnly: true
            - name: container-logs
              mountPath: /var/log/containers
              readOnly: true
      volumes:
        - name: pod-logs
          hostPath:
            path: /var/log/pods
        - name: container-logs
          hostPath:
            path: /var/log/containers
        - name: state
          hostPath:
            path: /var/lib/stackreel
            type: DirectoryOrCreate
