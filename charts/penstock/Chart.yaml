apiVersion: v2
name: penstock
description: Exactly-once data pipelines as Kubernetes resources
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [kafka, exactly-once, operator]
