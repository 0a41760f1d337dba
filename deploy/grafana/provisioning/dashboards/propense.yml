apiVersion: 1
providers:
  - name: propense
    type: file
    options:
      path: /etc/grafana/dashboards
