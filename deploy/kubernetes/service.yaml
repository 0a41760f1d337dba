apiVersion: apps/v1
kind: Deployment
metadata:
  name: propense
spec:
  # No replicas: the autoscaler owns that number, and each apply would reset it.
  selector:
    matchLabels:
      app.kubernetes.io/component: service
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/component: service
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # The pause, then a drain of about 10 s, with room to spare.
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: service
      containers:
        - name: propense
          image: propense
          args: [serve]
          env:
            - name: PROPENSE_REDIS_URL
              valueFrom:
                secretKeyRef: {name: propense, key: redis-url}
            - name: PROPENSE_ADMIN_KEYS
              valueFrom:
                secretKeyRef: {name: propense, key: admin-keys}
            - name: PROPENSE_DECIDE_KEYS
              valueFrom:
                secretKeyRef: {name: propense, key: decide-keys}
            - name: PROPENSE_PSEUDONYM_SECRET
              valueFrom:
                secretKeyRef: {name: propense, key: pseudonym-secret, optional: true}
            - name: PROPENSE_OLD_PSEUDONYM_SECRETS
              valueFrom:
                secretKeyRef: {name: propense, key: old-pseudonym-secrets, optional: true}
            - name: PROPENSE_RETAIN_DAYS
              valueFrom:
                secretKeyRef: {name: propense, key: retain-days, optional: true}
          ports:
            - name: http
              containerPort: 8000
          # One worker uses one core. A CPU limit would add throttling to the latency.
          # The memory is also for the learner, and for the helper that does large requests.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          # Not /readyz: restarting a pod does not mend Redis.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
          lifecycle:
            # Requests keep coming until every proxy has heard that the pod is leaving.
            preStop:
              exec:
                command: [sleep, "10"]
---
apiVersion: v1
kind: Service
metadata:
  name: propense
spec:
  selector:
    app.kubernetes.io/component: service
  ports:
    - name: http
      port: 80
      targetPort: http
