# Mirrors the topic `orders` to `dr.orders`, exactly once. The address is that of the lab's broker.
apiVersion: penstock.dev/v1alpha1
kind: Pipeline
metadata:
  name: orders
spec:
  source:
    kafka:
      bootstrapServers: ["10.244.0.1:9092"]
      topics: [orders]
  sink:
    kafka:
      bootstrapServers: ["10.244.0.1:9092"]
      topic: dr.{topic}
