apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: propense
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: propense
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 60
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: propense
spec:
  maxUnavailable: 1
  # While Redis is down no pod is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: service
