# Archives a topic of JSON as hourly NDJSON files. The addresses are the lab's.
apiVersion: penstock.dev/v1alpha1
kind: Pipeline
metadata:
  name: archive
spec:
  source:
    kafka:
      bootstrapServers: ["10.244.0.1:9092"]
      topics: [orders]
  sink:
    s3:
      bucket: lake
      prefix: archive/
      endpoint: http://10.244.0.1:9000
      credentials:
        accessKeyId: {secretKeyRef: {name: s3, key: id}}
        secretAccessKey: {secretKeyRef: {name: s3, key: key}}
      path: "{topic}/dt=%Y-%m-%d/hour=%H/"
