apiVersion: 1
providers:
  - name: retinue
    type: file
    options: {path: /etc/grafana/provisioning/dashboards}
