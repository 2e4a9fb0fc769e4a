# kustomization.yaml fills in NAME and NAMESPACE. A trigger's value is its consumer's pending plus
# unacknowledged messages. Any value above the activation threshold starts the first replica, and
# then there is one for each lagThreshold. $G is the account of a server that defines none.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: gpuworker
spec:
  scaleTargetRef: { name: gpuworker }
  # A request wakes no worker: make this 1 if the gateway is used.
  minReplicaCount: 0
  maxReplicaCount: 10
  pollingInterval: 5
  cooldownPeriod: 300
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          policies:
            - { type: Percent, value: 100, periodSeconds: 60 }
  triggers:
    # Preprocessors keep at least 8 batches a replica queued, so a saturated fleet asks to double.
    - name: batches
      type: nats-jetstream
      metadata:
        natsServerMonitoringEndpoint: nats.NAMESPACE.svc:8222
        account: $G
        stream: STOKER_BATCHES_NAME
        consumer: workers
        lagThreshold: "4"
        activationLagThreshold: "0"
    # Only wakes: the first GPU node starts along with the preprocessor, not after it.
    - name: chunks
      type: nats-jetstream
      metadata:
        natsServerMonitoringEndpoint: nats.NAMESPACE.svc:8222
        account: $G
        stream: STOKER_CHUNKS_NAME
        consumer: preprocessors
        lagThreshold: "1000000"
        activationLagThreshold: "0"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: preprocessor
spec:
  scaleTargetRef: { name: preprocessor }
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 5
  cooldownPeriod: 300
  triggers:
    # Only wakes, since this queue is also full when the GPUs are the limit.
    - name: chunks
      type: nats-jetstream
      metadata:
        natsServerMonitoringEndpoint: nats.NAMESPACE.svc:8222
        account: $G
        stream: STOKER_CHUNKS_NAME
        consumer: preprocessors
        lagThreshold: "1000000"
        activationLagThreshold: "0"
    - name: cpu
      type: cpu
      metricType: Utilization
      metadata:
        value: "70"
