# One run on Kubernetes, with KubeRay 1.7: starts a Ray cluster, runs the study and removes the cluster.
# docs/clusters.md has the commands, and the image, ConfigMap and Secret that this file expects.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  generateName: wfo-
spec:
  entrypoint: >-
    wfo run /studies/trend.toml --store s3://my-bucket/store --out s3://my-bucket/out/trend
    --ray 127.0.0.1:6379
  # A lost head ends the run. A retry starts a new cluster, and computes only what the store lacks.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  activeDeadlineSeconds: 43200
  rayClusterSpec:
    rayVersion: 2.61.0 # as in the image
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 60
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          securityContext: &unprivileged
            runAsNonRoot: true
          containers:
            - name: head
              image: &image wfo-dist:0.3.0
              env:
                # What the plan should expect of the worker group below.
                - { name: WFO_MACHINES, value: "cpus=8,gb=16,boot=60,idle=60,most=32" }
              envFrom: &storage
                - secretRef:
                    name: wfo-storage
              resources:
                requests: { cpu: "2", memory: 8Gi }
                limits: { memory: 8Gi }
              volumeMounts:
                - { name: studies, mountPath: /studies, readOnly: true }
          volumes:
            - name: studies
              configMap:
                name: wfo-studies
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 32
        rayStartParams:
          num-cpus: "8"
        template:
          spec:
            # Add the nodeSelector and tolerations of your spot nodes here.
            securityContext: *unprivileged
            containers:
              - name: worker
                image: *image
                envFrom: *storage
                resources:
                  requests: { cpu: "8", memory: 16Gi }
                  limits: { memory: 16Gi }
