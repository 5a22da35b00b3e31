# Each weekday evening, submits rayjob.yaml (from the ConfigMap wfo-rayjob) with the command below.
# Alerts and failures show in the status of the RayJob, not of this CronJob.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: wfo-revalidate
spec:
  schedule: 30 18 * * 1-5
  timeZone: America/New_York
  startingDeadlineSeconds: 43200
  jobTemplate:
    spec:
      backoffLimit: 3
      template:
        spec:
          serviceAccountName: wfo-scheduler
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
          containers:
            - name: submit
              image: wfo-dist:0.3.0
              env:
                - name: ENTRYPOINT
                  value: >-
                    wfo revalidate /studies/trend.toml /studies/carry.toml
                    --store s3://my-bucket/store --out s3://my-bucket/nightly --ray 127.0.0.1:6379
              command:
                - python
                - -c
                - |
                  import os, pathlib, requests, yaml
                  account = pathlib.Path("/var/run/secrets/kubernetes.io/serviceaccount")
                  namespace, token = ((account / name).read_text() for name in ("namespace", "token"))
                  job = yaml.safe_load(pathlib.Path("/manifest/rayjob.yaml").read_text())
                  job["spec"]["entrypoint"] = os.environ["ENTRYPOINT"]
                  job["spec"]["backoffLimit"] = 1  # An alert fails the job too, and is then sent twice.
                  requests.post(
                      f"https://kubernetes.default.svc/apis/ray.io/v1/namespaces/{namespace}/rayjobs",
                      json=job,
                      headers={"Authorization": f"Bearer {token}"},
                      verify=str(account / "ca.crt"),
                      timeout=60,
                  ).raise_for_status()
              volumeMounts:
                - { name: manifest, mountPath: /manifest, readOnly: true }
          volumes:
            - name: manifest
              configMap:
                name: wfo-rayjob
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wfo-scheduler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: wfo-scheduler
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: wfo-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: wfo-scheduler
subjects:
  - kind: ServiceAccount
    name: wfo-scheduler
