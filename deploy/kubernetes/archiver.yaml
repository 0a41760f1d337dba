apiVersion: apps/v1
kind: Deployment
metadata:
  name: propense-archiver
spec:
  # One node at a time can mount the volume. Closed decisions wait in Redis during a restart.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/component: archiver
  template:
    metadata:
      labels:
        app.kubernetes.io/component: archiver
    spec:
      containers:
        - name: propense
          image: propense
          args: [archive]
          env:
            - name: PROPENSE_REDIS_URL
              valueFrom:
                secretKeyRef: {name: propense, key: redis-url}
            - name: PROPENSE_LOGS
              value: /var/lib/propense/logs
            - name: PROPENSE_PSEUDONYM_SECRET
              valueFrom:
                secretKeyRef: {name: propense, key: pseudonym-secret, optional: true}
            - name: PROPENSE_OLD_PSEUDONYM_SECRETS
              valueFrom:
                secretKeyRef: {name: propense, key: old-pseudonym-secrets, optional: true}
            - name: PROPENSE_RETAIN_DAYS
              valueFrom:
                secretKeyRef: {name: propense, key: retain-days, optional: true}
          envFrom:
            # The AWS_ variables, for a log in S3.
            - secretRef: {name: propense-s3, optional: true}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - name: logs
              mountPath: /var/lib/propense
      volumes:
        - name: logs
          persistentVolumeClaim:
            claimName: propense-logs
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: propense-logs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
