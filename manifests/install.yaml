# Generated from charts/penstock by `make generate`.
apiVersion: v1
kind: Namespace
metadata:
  name: penstock-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Source: penstock/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: penstock
  namespace: "penstock-system"
  labels:
    app.kubernetes.io/instance: penstock
    app.kubernetes.io/name: penstock
    app.kubernetes.io/version: 0.1.0
---
# Source: penstock/templates/crd.yaml
# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: pipelines.penstock.dev
spec:
  group: penstock.dev
  names:
    categories:
    - penstock
    kind: Pipeline
    plural: pipelines
    shortNames:
    - pspl
    singular: pipeline
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.readyReplicas
      name: Replicas
      type: integer
    - jsonPath: .status.lag.uncommitted.records
      name: Lag
      type: integer
    - jsonPath: .status.lastCheckpoint.time
      name: Last checkpoint
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Moves records from a source to a sink, exactly once.
        properties:
          spec:
            description: What to move, from where to where.
            properties:
              autoscale:
                description: >-
                  Sizes the pods from lag and throughput. `replicas` is then not used, and never
                  written.
                nullable: true
                properties:
                  cooldown:
                    description: "For how long fewer pods must have been enough before any is removed. Default: 5m."
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                    type: string
                  maxReplicas:
                    description: The most pods.
                    format: int32
                    maximum: 256.0
                    minimum: 1.0
                    type: integer
                  minReplicas:
                    description: "The fewest pods. With 0, an idle pipeline has none. Default: 1."
                    format: int32
                    maximum: 256.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  targetLagSeconds:
                    description: "Pods are added when the pipeline is this far behind, and would not catch up within this time. Default: 30."
                    format: uint32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  wakeInterval:
                    description: "With no pods, how often one is started to look for new records. Default: 1m."
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                    type: string
                required:
                - maxReplicas
                type: object
              checkpoint:
                description: When output and positions are committed.
                nullable: true
                properties:
                  interval:
                    description: |-
                      The time between commits, from 10ms to 10m, or to 24h for S3 and Iceberg. Readers see output about this much later.
                      Default: 1s, or 5m for S3 and Iceberg.
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                    type: string
                type: object
              id:
                description: "Names the checkpoints: a Pipeline with the same id and sink resumes from them. Immutable. Default: `<namespace>.<name>`."
                maxLength: 200
                nullable: true
                pattern: ^[A-Za-z0-9][A-Za-z0-9._-]*$
                type: string
              limits:
                description: Bounds on memory and on the rate.
                nullable: true
                properties:
                  bufferBytes:
                    description: "Each pod's budget for records on their way, at least 8Mi. Default: half the pod's memory limit, or else 128Mi."
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                  bytesPerSecond:
                    description: "The most that all pods together read in a second, at least 1Ki. Editing it restarts nothing. Default: no limit."
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                  recordBytes:
                    description: "The largest record, counting key, headers and value; 512Mi at most. A larger one is a bad record. Default: 16Mi."
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                type: object
              onBadRecord:
                description: "What becomes of a record that cannot be framed, decoded, transformed or written. Default: `Halt`."
                nullable: true
                properties:
                  action:
                    description: "`Halt` stops at the record. `Skip` counts it and goes on. `DeadLetter` also keeps it, in the same commit."
                    enum:
                    - Halt
                    - Skip
                    - DeadLetter
                    type: string
                  content:
                    description: |-
                      `Original` keeps the record as it was read, before any masking. `Reference` keeps only where it was, and what is wrong
                      with it. Must be given if there is a `transform`. Default: `Original`.
                    enum:
                    - Original
                    - Reference
                    - null
                    nullable: true
                    type: string
                  prefix:
                    description: >-
                      The directory of an S3 or Iceberg sink's dead letters, from the root of its
                      bucket. They are `Envelope` files.
                    maxLength: 512
                    nullable: true
                    type: string
                  topic:
                    description: The topic of a Kafka sink's dead letters.
                    maxLength: 249
                    nullable: true
                    type: string
                required:
                - action
                type: object
                x-kubernetes-validations:
                - message: only DeadLetter takes a topic or a prefix
                  rule: self.action == 'DeadLetter' || !(has(self.topic) || has(self.prefix))
              onDataLoss:
                description: "What to do when records were deleted before they were read. Default: `Halt`."
                nullable: true
                properties:
                  action:
                    description: "`Halt` stops the partition. `Skip` goes on from its oldest record, counts the loss and emits an Event."
                    enum:
                    - Halt
                    - Skip
                    type: string
                required:
                - action
                type: object
              pod:
                description: Settings of the worker pods.
                nullable: true
                properties:
                  affinity:
                    description: The pods' affinity rules.
                    nullable: true
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node matches the corresponding matchExpressions; the node(s)
                              with the highest sum are the most preferred.
                            items:
                              description: >-
                                An empty preferred scheduling term matches all objects with implicit weight 0
                                (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                                also a no-op).
                              properties:
                                preference:
                                  description: A node selector term, associated with the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  description: >-
                                    Weight associated with matching the corresponding nodeSelectorTerm, in the
                                    range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to an update), the system may or may not try to eventually evict the pod from
                              its node.
                            properties:
                              nodeSelectorTerms:
                                description: Required. A list of node selector terms. The terms are ORed.
                                items:
                                  description: >-
                                    A null or empty node selector term matches no objects. The requirements of them
                                    are ANDed. The TopologySelectorTerm type implements a subset of the
                                    NodeSelectorTerm.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        description: >-
                          Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                          node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node has pods which matches the corresponding podAffinityTerm;
                              the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to a pod label update), the system may or may not try to eventually evict the
                              pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        description: >-
                          Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                          the same node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the
                              anti-affinity expressions specified by this field, but it may choose a node that violates
                              one or more of the expressions. The node that is most preferred is the one with
                              the greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                              etc.), compute a sum by iterating through the elements of this field and adding
                              "weight" to the sum if the node has pods which matches the corresponding
                              podAffinityTerm; the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the anti-affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                              requirements specified by this field cease to be met at some point during pod
                              execution (e.g. due to a pod label update), the system may or may not try to eventually
                              evict the pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                              satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the pods.
                    nullable: true
                    type: object
                  env:
                    description: >-
                      Environment variables for logging, proxies and the AWS SDK. Other names are
                      refused.
                    items:
                      description: One environment variable.
                      properties:
                        name:
                          description: Its name.
                          enum:
                          - RUST_LOG
                          - PENSTOCK_LOG_FORMAT
                          - MALLOC_ARENA_MAX
                          - AWS_REGION
                          - AWS_STS_REGIONAL_ENDPOINTS
                          - AWS_USE_FIPS_ENDPOINT
                          - AWS_USE_DUALSTACK_ENDPOINT
                          - AWS_EC2_METADATA_DISABLED
                          - HTTP_PROXY
                          - HTTPS_PROXY
                          - NO_PROXY
                          type: string
                        value:
                          description: Its value, taken as it is.
                          type: string
                      required:
                      - name
                      - value
                      type: object
                    type: array
                  image:
                    description: >-
                      Another worker image. Refused unless the chart sets
                      `workers.allowImageOverride`.
                    nullable: true
                    type: string
                  imagePullSecrets:
                    description: >-
                      Secrets in this namespace to pull the image with, beside those that the chart
                      names.
                    items:
                      description: >-
                        LocalObjectReference contains enough information to let you locate the
                        referenced object inside the same namespace.
                      properties:
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                      required:
                      - name
                      type: object
                    nullable: true
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: Further labels for the pods.
                    nullable: true
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: The labels that a pod's node must have.
                    nullable: true
                    type: object
                  priorityClassName:
                    description: The pods' priority class.
                    nullable: true
                    type: string
                  resources:
                    description: "The worker's requests and limits. Default: requests of 100m CPU and 160Mi, and no limits."
                    nullable: true
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                          This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: >-
                                Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                where this field is used. It makes that resource available inside a container.
                              type: string
                            request:
                              description: >-
                                Request is the name chosen for a request in the referenced claim. If empty,
                                everything from the claim is made available, otherwise only the result of this
                                request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                      requests:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                    type: object
                  serviceAccountName:
                    description: "The pods' service account. Its Kubernetes API token is not mounted. Default: `default`."
                    nullable: true
                    type: string
                  tolerations:
                    description: The taints that the pods tolerate.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    nullable: true
                    type: array
                  topologySpreadConstraints:
                    description: How the pods are spread over nodes and zones.
                    items:
                      description: >-
                        TopologySpreadConstraint specifies how to spread matching pods among the given
                        topology.
                      properties:
                        labelSelector:
                          description: >-
                            LabelSelector is used to find matching pods. Pods that match this label
                            selector are counted to determine the number of pods in their corresponding topology
                            domain.
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        matchLabelKeys:
                          description: |-
                            MatchLabelKeys is a set of pod label keys to select the pods over which spreading will be calculated. The keys are used to lookup values from the incoming pod labels, those key-value labels are ANDed with labelSelector to select the group of existing pods over which spreading will be calculated for the incoming pod. The same key is forbidden to exist in both MatchLabelKeys and LabelSelector. MatchLabelKeys cannot be set when LabelSelector isn't set. Keys that don't exist in the incoming pod labels will be ignored. A null or empty list means only match against labelSelector.

                            This is a beta field and requires the MatchLabelKeysInPodTopologySpread feature gate to be enabled (enabled by default).
                          items:
                            type: string
                          type: array
                        maxSkew:
                          description: "MaxSkew describes the degree to which pods may be unevenly distributed. When `whenUnsatisfiable=DoNotSchedule`, it is the maximum permitted difference between the number of matching pods in the target topology and the global minimum. The global minimum is the minimum number of matching pods in an eligible domain or zero if the number of eligible domains is less than MinDomains. For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same labelSelector spread as 2/2/1: In this case, the global minimum is 1. | zone1 | zone2 | zone3 | |  P P  |  P P  |   P   | - if MaxSkew is 1, incoming pod can only be scheduled to zone3 to become 2/2/2; scheduling it onto zone1(zone2) would make the ActualSkew(3-1) on zone1(zone2) violate MaxSkew(1). - if MaxSkew is 2, incoming pod can be scheduled onto any zone. When `whenUnsatisfiable=ScheduleAnyway`, it is used to give higher precedence to topologies that satisfy it. It's a required field. Default value is 1 and 0 is not allowed."
                          format: int32
                          type: integer
                        minDomains:
                          description: |-
                            MinDomains indicates a minimum number of eligible domains. When the number of eligible domains with matching topology keys is less than minDomains, Pod Topology Spread treats "global minimum" as 0, and then the calculation of Skew is performed. And when the number of eligible domains with matching topology keys equals or greater than minDomains, this value has no effect on scheduling. As a result, when the number of eligible domains is less than minDomains, scheduler won't schedule more than maxSkew Pods to those domains. If value is nil, the constraint behaves as if MinDomains is equal to 1. Valid values are integers greater than 0. When value is not nil, WhenUnsatisfiable must be DoNotSchedule.

                            For example, in a 3-zone cluster, MaxSkew is set to 2, MinDomains is set to 5 and pods with the same labelSelector spread as 2/2/2: | zone1 | zone2 | zone3 | |  P P  |  P P  |  P P  | The number of domains is less than 5(MinDomains), so "global minimum" is treated as 0. In this situation, new pod with the same labelSelector cannot be scheduled, because computed skew will be 3(3 - 0) if new Pod is scheduled to any of the three zones, it will violate MaxSkew.
                          format: int32
                          type: integer
                        nodeAffinityPolicy:
                          description: |-
                            NodeAffinityPolicy indicates how we will treat Pod's nodeAffinity/nodeSelector when calculating pod topology spread skew. Options are: - Honor: only nodes matching nodeAffinity/nodeSelector are included in the calculations. - Ignore: nodeAffinity/nodeSelector are ignored. All nodes are included in the calculations.

                            If this value is nil, the behavior is equivalent to the Honor policy.
                          type: string
                        nodeTaintsPolicy:
                          description: |-
                            NodeTaintsPolicy indicates how we will treat node taints when calculating pod topology spread skew. Options are: - Honor: nodes without taints, along with tainted nodes for which the incoming pod has a toleration, are included. - Ignore: node taints are ignored. All nodes are included.

                            If this value is nil, the behavior is equivalent to the Ignore policy.
                          type: string
                        topologyKey:
                          description: >-
                            TopologyKey is the key of node labels. Nodes that have a label with this key
                            and identical values are considered to be in the same topology. We consider each
                            <key, value> as a "bucket", and try to put balanced number of pods into each
                            bucket. We define a domain as a particular instance of a topology. Also, we define an
                            eligible domain as a domain whose nodes meet the requirements of
                            nodeAffinityPolicy and nodeTaintsPolicy. e.g. If TopologyKey is "kubernetes.io/hostname", each
                            Node is a domain of that topology. And, if TopologyKey is
                            "topology.kubernetes.io/zone", each zone is a domain of that topology. It's a required field.
                          type: string
                        whenUnsatisfiable:
                          description: |-
                            WhenUnsatisfiable indicates how to deal with a pod if it doesn't satisfy the spread constraint. - DoNotSchedule (default) tells the scheduler not to schedule it. - ScheduleAnyway tells the scheduler to schedule the pod in any location,
                              but giving higher precedence to topologies that would help reduce the
                              skew.
                            A constraint is considered "Unsatisfiable" for an incoming pod if and only if every possible node assignment for that pod would violate "MaxSkew" on some topology. For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same labelSelector spread as 3/1/1: | zone1 | zone2 | zone3 | | P P P |   P   |   P   | If WhenUnsatisfiable is set to DoNotSchedule, incoming pod can only be scheduled to zone2(zone3) to become 3/2/1(3/1/2) as ActualSkew(2-1) on zone2(zone3) satisfies MaxSkew(1). In other words, the cluster can still be imbalanced, but scheduler won't make it *more* imbalanced. It's a required field.
                          type: string
                      required:
                      - maxSkew
                      - topologyKey
                      - whenUnsatisfiable
                      type: object
                    nullable: true
                    type: array
                type: object
              recover:
                description: >-
                  Answers to the incidents in `status.recovery`. Each acts once, and can be left
                  here.
                items:
                  description: The answer to one incident.
                  properties:
                    action:
                      description: One of the actions that `status.recovery` lists for it.
                      enum:
                      - Skip
                      - Reset
                      - Reclaim
                      type: string
                    id:
                      description: The incident's id, from `status.recovery`.
                      maxLength: 63
                      minLength: 1
                      type: string
                    to:
                      description: Where a `Reset` goes on from.
                      nullable: true
                      properties:
                        consumerGroup:
                          description: The offsets that this consumer group has committed.
                          maxLength: 249
                          minLength: 1
                          nullable: true
                          type: string
                        offsets:
                          description: An offset for each of some partitions.
                          items:
                            description: An offset in one partition.
                            properties:
                              offset:
                                description: The offset.
                                format: int64
                                minimum: 0.0
                                type: integer
                              partition:
                                description: The partition's number.
                                format: int32
                                minimum: 0.0
                                type: integer
                              topic:
                                description: The topic.
                                maxLength: 249
                                pattern: ^[A-Za-z0-9._-]+$
                                type: string
                            required:
                            - offset
                            - partition
                            - topic
                            type: object
                          maxItems: 10000
                          minItems: 1
                          nullable: true
                          type: array
                        position:
                          description: One end of the log.
                          enum:
                          - Earliest
                          - Latest
                          - null
                          nullable: true
                          type: string
                        timestamp:
                          description: The first record at or after this RFC 3339 time.
                          format: date-time
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of position, timestamp, offsets, consumerGroup
                        rule: "[has(self.position), has(self.timestamp), has(self.offsets), has(self.consumerGroup)].exists_one(set, set)"
                  required:
                  - action
                  - id
                  type: object
                  x-kubernetes-validations:
                  - message: Reset needs `to`, and the other actions take none
                    rule: has(self.to) == (self.action == 'Reset')
                maxItems: 256
                type: array
              replicas:
                description: "The number of worker pods. Default: 1."
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              rewind:
                description: Moves the pipeline to another position, once for each id.
                nullable: true
                properties:
                  id:
                    description: Any name. Each acts once, however often it is applied.
                    maxLength: 63
                    minLength: 1
                    type: string
                  to:
                    description: "Where to go on from. Partitions that it does not name stay where they are. An S3 source takes only `position: Earliest`."
                    properties:
                      consumerGroup:
                        description: The offsets that this consumer group has committed.
                        maxLength: 249
                        minLength: 1
                        nullable: true
                        type: string
                      offsets:
                        description: An offset for each of some partitions.
                        items:
                          description: An offset in one partition.
                          properties:
                            offset:
                              description: The offset.
                              format: int64
                              minimum: 0.0
                              type: integer
                            partition:
                              description: The partition's number.
                              format: int32
                              minimum: 0.0
                              type: integer
                            topic:
                              description: The topic.
                              maxLength: 249
                              pattern: ^[A-Za-z0-9._-]+$
                              type: string
                          required:
                          - offset
                          - partition
                          - topic
                          type: object
                        maxItems: 10000
                        minItems: 1
                        nullable: true
                        type: array
                      position:
                        description: One end of the log.
                        enum:
                        - Earliest
                        - Latest
                        - null
                        nullable: true
                        type: string
                      timestamp:
                        description: The first record at or after this RFC 3339 time.
                        format: date-time
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of position, timestamp, offsets, consumerGroup
                      rule: "[has(self.position), has(self.timestamp), has(self.offsets), has(self.consumerGroup)].exists_one(set, set)"
                required:
                - id
                - to
                type: object
              shards:
                description: |-
                  The number of shards that the work is split into, and so the most pods that can share it. It can be edited.
                  Default: chosen by Penstock, following the pods.
                format: uint16
                maximum: 256.0
                minimum: 1.0
                nullable: true
                type: integer
              sink:
                description: Where records go. It also holds the checkpoints.
                properties:
                  iceberg:
                    description: Appends to Apache Iceberg tables.
                    nullable: true
                    properties:
                      catalog:
                        description: The REST catalog.
                        properties:
                          oauth:
                            description: OAuth client credentials. Their tokens are renewed.
                            nullable: true
                            properties:
                              audience:
                                description: The audience to ask for, where the issuer needs one.
                                maxLength: 1024
                                minLength: 1
                                nullable: true
                                type: string
                              clientId:
                                description: The client's id.
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              clientSecret:
                                description: The client's secret.
                                properties:
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                required:
                                - secretKeyRef
                                type: object
                              scope:
                                description: The scopes to ask for, with spaces between them.
                                maxLength: 1024
                                minLength: 1
                                nullable: true
                                type: string
                              tokenEndpoint:
                                description: "The URL that gives tokens. Default: the catalog's `/v1/oauth/tokens`."
                                maxLength: 1024
                                nullable: true
                                type: string
                              tokenEndpointTls:
                                description: "For an `https` token endpoint with a private CA or mutual TLS. Default: the catalog's `tls`, if the endpoint is under its URL."
                                nullable: true
                                properties:
                                  ca:
                                    description: The CAs to trust, instead of the public roots.
                                    nullable: true
                                    properties:
                                      configMapKeyRef:
                                        description: The key of a ConfigMap that holds it.
                                        nullable: true
                                        properties:
                                          key:
                                            description: The key within it.
                                            type: string
                                          name:
                                            description: The object's name.
                                            type: string
                                        required:
                                        - key
                                        - name
                                        type: object
                                      secretKeyRef:
                                        description: The key of a Secret that holds it.
                                        nullable: true
                                        properties:
                                          key:
                                            description: The key within it.
                                            type: string
                                          name:
                                            description: The object's name.
                                            type: string
                                        required:
                                        - key
                                        - name
                                        type: object
                                      value:
                                        description: The text itself.
                                        nullable: true
                                        type: string
                                    type: object
                                    x-kubernetes-validations:
                                    - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                      rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                                  certificate:
                                    description: The client's certificate, for mutual TLS.
                                    nullable: true
                                    properties:
                                      configMapKeyRef:
                                        description: The key of a ConfigMap that holds it.
                                        nullable: true
                                        properties:
                                          key:
                                            description: The key within it.
                                            type: string
                                          name:
                                            description: The object's name.
                                            type: string
                                        required:
                                        - key
                                        - name
                                        type: object
                                      secretKeyRef:
                                        description: The key of a Secret that holds it.
                                        nullable: true
                                        properties:
                                          key:
                                            description: The key within it.
                                            type: string
                                          name:
                                            description: The object's name.
                                            type: string
                                        required:
                                        - key
                                        - name
                                        type: object
                                      value:
                                        description: The text itself.
                                        nullable: true
                                        type: string
                                    type: object
                                    x-kubernetes-validations:
                                    - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                      rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                                  key:
                                    description: The client's private key, not encrypted.
                                    nullable: true
                                    properties:
                                      secretKeyRef:
                                        description: The key of a Secret that holds it.
                                        properties:
                                          key:
                                            description: The key within it.
                                            type: string
                                          name:
                                            description: The object's name.
                                            type: string
                                        required:
                                        - key
                                        - name
                                        type: object
                                    required:
                                    - secretKeyRef
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: set certificate and key together
                                  rule: has(self.certificate) == has(self.key)
                            required:
                            - clientId
                            - clientSecret
                            type: object
                          sigv4:
                            description: Signs requests with the store's login, as Glue and S3 Tables need.
                            nullable: true
                            properties:
                              region:
                                description: The catalog's region.
                                maxLength: 64
                                minLength: 1
                                type: string
                              service:
                                description: The name to sign for, such as `glue` or `s3tables`.
                                maxLength: 64
                                minLength: 1
                                type: string
                            required:
                            - region
                            - service
                            type: object
                          tls:
                            description: For an `https` URL with a private CA or mutual TLS.
                            nullable: true
                            properties:
                              ca:
                                description: The CAs to trust, instead of the public roots.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              certificate:
                                description: The client's certificate, for mutual TLS.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              key:
                                description: The client's private key, not encrypted.
                                nullable: true
                                properties:
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                required:
                                - secretKeyRef
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set certificate and key together
                              rule: has(self.certificate) == has(self.key)
                          token:
                            description: A bearer token.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          uri:
                            description: Its URL without `/v1`, such as `https://polaris.shop/api/catalog`.
                            maxLength: 1024
                            type: string
                          warehouse:
                            description: The warehouse to ask for, where the catalog has several.
                            maxLength: 1024
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - uri
                        type: object
                        x-kubernetes-validations:
                        - message: set at most one of token, oauth, sigv4
                          rule: "[has(self.token), has(self.oauth), has(self.sigv4)].filter(set, set).size() <= 1"
                      formatVersion:
                        description: "The format version of a table that it creates: 2 or 3. Default: 2."
                        format: uint8
                        maximum: 3.0
                        minimum: 2.0
                        nullable: true
                        type: integer
                      metadataFields:
                        description: "Parts of the envelope to add to each row, each named with an underscore first: `_offset`."
                        items:
                          description: A part of a record's envelope.
                          enum:
                          - key
                          - headers
                          - topic
                          - partition
                          - offset
                          - timestamp
                          - object
                          type: string
                        type: array
                      partitionBy:
                        description: |-
                          How a table that it creates is partitioned: by `country`, `day(created_at)`, `bucket(16, id)` or `truncate(2, name)`.
                          There are `year`, `month` and `hour` too. Default: not at all.
                        items:
                          maxLength: 512
                          type: string
                        maxItems: 16
                        type: array
                      schema:
                        description: "Columns that a table is to have. Default: the table's own, those of each record's schema, or inferred from its JSON."
                        items:
                          description: One column.
                          properties:
                            name:
                              description: The name of the column, and of the field that fills it.
                              maxLength: 255
                              minLength: 1
                              type: string
                            required:
                              description: "Whether a record in which it is absent or null is a bad record. Default: false."
                              nullable: true
                              type: boolean
                            type:
                              description: "Such as `string`, `int64`, `decimal(18,2)`, `timestamp`, `list<string>` or `struct<city: string, zip: int32>`."
                              maxLength: 16384
                              type: string
                          required:
                          - name
                          - type
                          type: object
                        maxItems: 4096
                        type: array
                      store:
                        description: The bucket that holds the checkpoints and dead letters.
                        properties:
                          assumeRole:
                            description: A role to assume with those credentials.
                            nullable: true
                            properties:
                              arn:
                                description: The role's ARN.
                                type: string
                              externalId:
                                description: The external id that the role asks for.
                                nullable: true
                                type: string
                            required:
                            - arn
                            type: object
                          bucket:
                            description: The bucket's name. Immutable.
                            maxLength: 255
                            minLength: 1
                            type: string
                          credentials:
                            description: "Static keys. Default: the AWS SDK's chain, which covers IRSA and Pod Identity through `pod.serviceAccountName`."
                            nullable: true
                            properties:
                              accessKeyId:
                                description: The key's id.
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              secretAccessKey:
                                description: The key's secret.
                                properties:
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                required:
                                - secretKeyRef
                                type: object
                              sessionToken:
                                description: The token of a temporary key.
                                nullable: true
                                properties:
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                required:
                                - secretKeyRef
                                type: object
                            required:
                            - accessKeyId
                            - secretAccessKey
                            type: object
                          encryption:
                            description: "Asks for server-side encryption of all that this login writes. `encryption: {}` uses the store's own keys."
                            nullable: true
                            properties:
                              kmsKeyId:
                                description: The KMS key to encrypt with.
                                nullable: true
                                type: string
                            type: object
                          endpoint:
                            description: "The URL of a store other than AWS, such as `http://minio.shop:9000`. Default: AWS."
                            nullable: true
                            type: string
                          pathStyle:
                            description: "Whether the bucket is named in a URL's path, not its host. Default: true if there is an `endpoint`."
                            nullable: true
                            type: boolean
                          prefix:
                            description: "What all keys start with, such as `orders/`. Immutable. Default: the whole bucket."
                            maxLength: 512
                            nullable: true
                            type: string
                          region:
                            description: "The bucket's region. Default: the one that the bucket says it is in."
                            nullable: true
                            type: string
                          tls:
                            description: Trust in a private CA.
                            nullable: true
                            properties:
                              ca:
                                description: PEM certificates to trust beside the public roots.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                            type: object
                        required:
                        - bucket
                        type: object
                        x-kubernetes-validations:
                        - message: bucket is fixed once the Pipeline exists
                          rule: >-
                            has(self.bucket) == has(oldSelf.bucket) && (!has(self.bucket) || self.bucket ==
                            oldSelf.bucket)
                        - message: prefix is fixed once the Pipeline exists
                          rule: >-
                            has(self.prefix) == has(oldSelf.prefix) && (!has(self.prefix) || self.prefix ==
                            oldSelf.prefix)
                      table:
                        description: |-
                          A namespace and a name, such as `shop.orders`. `{topic}` stands for the source's topic, or the one that a transform
                          has chosen, with `_` for each dot.
                        maxLength: 512
                        minLength: 1
                        type: string
                      targetFileBytes:
                        description: "A file that reaches this size is closed, and small files are joined up to it; 4Gi at most. Default: 128Mi."
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                        x-kubernetes-int-or-string: true
                      unknownFields:
                        description: |-
                          What becomes of a field that has no column. `Add` gives it one. `Rescue` keeps it in the column `_rescued`. `Drop`
                          leaves it out, and counts it. `Refuse` makes its record bad. Default: `Add`.
                        enum:
                        - Drop
                        - Refuse
                        - Rescue
                        - Add
                        - null
                        nullable: true
                        type: string
                      upkeep:
                        description: Compaction of its own small files and manifests, and expiry of snapshots.
                        nullable: true
                        properties:
                          enabled:
                            description: "Whether it is done. Default: true in the tables that this pipeline has created, and false in others."
                            nullable: true
                            type: boolean
                        type: object
                    required:
                    - catalog
                    - store
                    - table
                    type: object
                  kafka:
                    description: Writes Kafka topics, in transactions.
                    nullable: true
                    properties:
                      bootstrapServers:
                        description: "`host:port` of one or more brokers."
                        items:
                          type: string
                        minItems: 1
                        type: array
                      checkpointTopic:
                        description: "The compacted topic that holds the checkpoints. Immutable. Default: `penstock.<id>.checkpoints`."
                        maxLength: 249
                        nullable: true
                        pattern: ^[A-Za-z0-9._-]+$
                        type: string
                      client:
                        description: |-
                          The client that moves records. `Auto` is Penstock's own, unless a setting or the cluster needs librdkafka.
                          Default: `Auto`.
                        enum:
                        - Auto
                        - Librdkafka
                        - null
                        nullable: true
                        type: string
                      compression:
                        description: "The codec of the batches that are written. Default: a forwarded batch keeps its own, and the rest are `Lz4`."
                        enum:
                        - None
                        - Gzip
                        - Snappy
                        - Lz4
                        - Zstd
                        - null
                        nullable: true
                        type: string
                      config:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: >-
                          Further client properties, for tuning, under librdkafka's names. Those that
                          could break a guarantee are refused.
                        type: object
                      createTopics:
                        description: How missing targets are created.
                        nullable: true
                        properties:
                          configs:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            description: >-
                              Topic settings for a new target. They win over copied ones, and are never
                              changed or reported as keeping less.
                            type: object
                          copyConfigs:
                            description: |-
                              Whether a new target gets the source topic's clean-up policy, retention and size limit, and raises them when
                              the source's are raised. Default: true.
                            nullable: true
                            type: boolean
                          enabled:
                            description: "Whether to create missing targets and, under `Preserve`, add partitions to them. Default: true."
                            nullable: true
                            type: boolean
                          partitions:
                            description: "A new target's partition count. `Preserve` raises it to the source's. Default: the source's."
                            format: int32
                            minimum: 1.0
                            nullable: true
                            type: integer
                          replicationFactor:
                            description: "The replication factor of new targets and of the checkpoint topic. Default: three, or fewer if there are fewer brokers, or the broker's own default if that is more."
                            format: int32
                            maximum: 32767.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                        type: object
                      forwardBatches:
                        description: "Whether a plain mirror writes the source's compressed batches without opening them. Default: true."
                        nullable: true
                        type: boolean
                      key:
                        description: "Encodes keys with a schema. Default: they keep their bytes, or become JSON if the source decodes them."
                        nullable: true
                        properties:
                          format:
                            description: "`Registry` is Avro, Protobuf or JSON Schema in the Confluent wire format."
                            enum:
                            - Registry
                            type: string
                          register:
                            description: |-
                              `true` registers each record's own schema, as the transform changes it. `false` uses the subject's latest. Default:
                              true if the source has format `Registry`.
                            nullable: true
                            type: boolean
                          subject:
                            description: "The schema's subject, in which `{topic}` stands for the target's name. Default: `{topic}-value` or `{topic}-key`."
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                          type:
                            description: "The kind of schema. Default: the source's, or the subject's if nothing is registered."
                            enum:
                            - Avro
                            - Protobuf
                            - JsonSchema
                            - null
                            nullable: true
                            type: string
                        required:
                        - format
                        type: object
                      partitioning:
                        description: |-
                          `Preserve` keeps each record's partition number. `Key` hashes its key as Java clients do. Default: `Preserve` if
                          `topic` has `{topic}`, or else `Key`.
                        enum:
                        - Preserve
                        - Key
                        - null
                        nullable: true
                        type: string
                      reverseOf:
                        description: |-
                          The id of the Pipeline that mirrors the same topics the other way, and that names this one. Neither copies what the
                          other has written. Once that one has run, it cannot be changed or removed until that is purged.
                        maxLength: 249
                        minLength: 1
                        nullable: true
                        pattern: ^[A-Za-z0-9._-]+$
                        type: string
                      sasl:
                        description: Logs in with a password, an OAuth client or an AWS identity.
                        nullable: true
                        properties:
                          audience:
                            description: The audience to ask for, where the issuer needs one.
                            maxLength: 1024
                            minLength: 1
                            nullable: true
                            type: string
                          clientId:
                            description: The OAuth client's id.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                          clientSecret:
                            description: The OAuth client's secret.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          extensions:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            description: >-
                              Sent to the broker with an OAuth token, such as Confluent Cloud's
                              `logicalCluster` and `identityPoolId`.
                            type: object
                          mechanism:
                            description: "The mechanism. Default: `ScramSha512`."
                            enum:
                            - Plain
                            - ScramSha256
                            - ScramSha512
                            - OAuthBearer
                            - AwsMskIam
                            - null
                            nullable: true
                            type: string
                          password:
                            description: The user's password, for `Plain` and SCRAM.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          region:
                            description: "The cluster's region, for `AwsMskIam`. Default: the one in a broker's host name, then the SDK's chain."
                            maxLength: 64
                            nullable: true
                            pattern: ^[a-z0-9-]+$
                            type: string
                          scope:
                            description: The OAuth scopes to ask for, with spaces between them.
                            maxLength: 1024
                            minLength: 1
                            nullable: true
                            type: string
                          tokenEndpoint:
                            description: The URL that gives tokens for client credentials, for `OAuthBearer`.
                            maxLength: 1024
                            nullable: true
                            type: string
                          tokenEndpointTls:
                            description: For an `https` token endpoint with a private CA or mutual TLS.
                            nullable: true
                            properties:
                              ca:
                                description: The CAs to trust, instead of the public roots.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              certificate:
                                description: The client's certificate, for mutual TLS.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              key:
                                description: The client's private key, not encrypted.
                                nullable: true
                                properties:
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                required:
                                - secretKeyRef
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set certificate and key together
                              rule: has(self.certificate) == has(self.key)
                          username:
                            description: The user's name, for `Plain` and SCRAM.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                        type: object
                        x-kubernetes-validations:
                        - message: Plain and SCRAM need username and password, and no other mechanism takes them
                          rule: "has(self.mechanism) && self.mechanism in ['OAuthBearer', 'AwsMskIam'] ? !has(self.username) && !has(self.password) : has(self.username) && has(self.password)"
                        - message: >-
                            OAuthBearer needs tokenEndpoint, clientId and clientSecret, and no other
                            mechanism takes them
                          rule: "has(self.mechanism) && self.mechanism == 'OAuthBearer' ? has(self.tokenEndpoint) && has(self.clientId) && has(self.clientSecret) : !has(self.tokenEndpoint) && !has(self.clientId) && !has(self.clientSecret)"
                      schemaRegistry:
                        description: The registry of `key` and `value`, or the one that `syncSchemas` writes.
                        nullable: true
                        properties:
                          password:
                            description: Its password.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          tls:
                            description: For an `https` URL with a private CA or mutual TLS.
                            nullable: true
                            properties:
                              ca:
                                description: The CAs to trust, instead of the public roots.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              certificate:
                                description: The client's certificate, for mutual TLS.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              key:
                                description: The client's private key, not encrypted.
                                nullable: true
                                properties:
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                required:
                                - secretKeyRef
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set certificate and key together
                              rule: has(self.certificate) == has(self.key)
                          url:
                            description: Such as `https://registry.shop:8081`.
                            maxLength: 1024
                            type: string
                          username:
                            description: The name for basic authentication.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                        required:
                        - url
                        type: object
                        x-kubernetes-validations:
                        - message: set username and password together
                          rule: has(self.username) == has(self.password)
                      syncAcls:
                        description: >-
                          Keeps the ACLs of the targets and of the synced groups in step with the
                          source's.
                        nullable: true
                        properties:
                          interval:
                            description: "How often the source's ACLs are read. Default: `30s`."
                            maxLength: 32
                            nullable: true
                            pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                            type: string
                          write:
                            description: "Whether to copy the rights to write, alter and delete too. Default: only with `reverseOf`."
                            nullable: true
                            type: boolean
                        type: object
                      syncGroups:
                        description: >-
                          Keeps consumer groups' offsets on the target in step with the source's, so that
                          consumers can fail over.
                        nullable: true
                        properties:
                          excludeGroups:
                            description: >-
                              Leaves out groups that `groupPattern` matches. Each entry is a name or a
                              regular expression for a whole name.
                            items:
                              type: string
                            type: array
                          groupPattern:
                            description: >-
                              Takes every group whose whole name matches this regular expression, now or
                              later. The pipeline's own never matches.
                            maxLength: 4096
                            minLength: 1
                            nullable: true
                            type: string
                          groups:
                            description: The groups' names.
                            items:
                              maxLength: 249
                              minLength: 1
                              type: string
                            maxItems: 1000
                            minItems: 1
                            nullable: true
                            type: array
                          interval:
                            description: "How often the source's offsets are read. Default: `10s`."
                            maxLength: 32
                            nullable: true
                            pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of groups, groupPattern
                          rule: "[has(self.groups), has(self.groupPattern)].exists_one(set, set)"
                      syncSchemas:
                        description: >-
                          Copies the topics' schemas to `schemaRegistry`, with their ids, from the
                          source's registry or from a backup.
                        nullable: true
                        properties:
                          interval:
                            description: "How often schemas that no record has needed yet are looked for. Default: `10s`."
                            maxLength: 32
                            nullable: true
                            pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                            type: string
                        type: object
                      tls:
                        description: "Turns on TLS, with host name checks. `tls: {}` trusts the public roots."
                        nullable: true
                        properties:
                          ca:
                            description: The CAs to trust, instead of the public roots.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                          certificate:
                            description: The client's certificate, for mutual TLS.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                          key:
                            description: The client's private key, not encrypted.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set certificate and key together
                          rule: has(self.certificate) == has(self.key)
                      topic:
                        description: "The target's name, in which `{topic}` stands for the source topic's. Default: `{topic}`."
                        maxLength: 249
                        nullable: true
                        pattern: ^([A-Za-z0-9._-]|\{topic\})+$
                        type: string
                      transactionalIdPrefix:
                        description: "Transactional ids are this, a hyphen, and a shard's number or `origin`. Immutable. Default: `penstock.<id>`."
                        maxLength: 240
                        minLength: 1
                        nullable: true
                        type: string
                      value:
                        description: "Encodes values with a schema. Default: they keep their bytes, or become JSON if they are decoded."
                        nullable: true
                        properties:
                          format:
                            description: "`Registry` is Avro, Protobuf or JSON Schema in the Confluent wire format."
                            enum:
                            - Registry
                            type: string
                          register:
                            description: |-
                              `true` registers each record's own schema, as the transform changes it. `false` uses the subject's latest. Default:
                              true if the source has format `Registry`.
                            nullable: true
                            type: boolean
                          subject:
                            description: "The schema's subject, in which `{topic}` stands for the target's name. Default: `{topic}-value` or `{topic}-key`."
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                          type:
                            description: "The kind of schema. Default: the source's, or the subject's if nothing is registered."
                            enum:
                            - Avro
                            - Protobuf
                            - JsonSchema
                            - null
                            nullable: true
                            type: string
                        required:
                        - format
                        type: object
                    required:
                    - bootstrapServers
                    type: object
                    x-kubernetes-validations:
                    - message: checkpointTopic is fixed once the Pipeline exists
                      rule: >-
                        has(self.checkpointTopic) == has(oldSelf.checkpointTopic) &&
                        (!has(self.checkpointTopic) || self.checkpointTopic == oldSelf.checkpointTopic)
                    - message: transactionalIdPrefix is fixed once the Pipeline exists
                      rule: >-
                        has(self.transactionalIdPrefix) == has(oldSelf.transactionalIdPrefix) &&
                        (!has(self.transactionalIdPrefix) || self.transactionalIdPrefix ==
                        oldSelf.transactionalIdPrefix)
                  s3:
                    description: Writes files to a bucket.
                    nullable: true
                    properties:
                      assumeRole:
                        description: A role to assume with those credentials.
                        nullable: true
                        properties:
                          arn:
                            description: The role's ARN.
                            type: string
                          externalId:
                            description: The external id that the role asks for.
                            nullable: true
                            type: string
                        required:
                        - arn
                        type: object
                      backup:
                        description: Settings of the `Envelope` format.
                        nullable: true
                        properties:
                          groups:
                            description: >-
                              Keeps these consumer groups' offsets, and their history. Each entry is a name
                              or a regular expression for a whole name.
                            items:
                              maxLength: 249
                              minLength: 1
                              type: string
                            maxItems: 1000
                            type: array
                          retention:
                            description: |-
                              Deletes files of this age, such as `30d`; at least `1h`. It keeps each partition's last file, and all files of a topic
                              that is compacted or is no longer read. Default: nothing is deleted.
                            maxLength: 32
                            nullable: true
                            pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                            type: string
                          schemas:
                            description: "Whether to keep the topics' schemas, from the source's `schemaRegistry`. Default: false."
                            nullable: true
                            type: boolean
                        type: object
                      bucket:
                        description: The bucket's name. Immutable.
                        maxLength: 255
                        minLength: 1
                        type: string
                      compression:
                        description: "The files' compression. `Snappy` is for `Parquet` only. Default: `Zstd`."
                        enum:
                        - None
                        - Gzip
                        - Zstd
                        - Snappy
                        - null
                        nullable: true
                        type: string
                      credentials:
                        description: "Static keys. Default: the AWS SDK's chain, which covers IRSA and Pod Identity through `pod.serviceAccountName`."
                        nullable: true
                        properties:
                          accessKeyId:
                            description: The key's id.
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                          secretAccessKey:
                            description: The key's secret.
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          sessionToken:
                            description: The token of a temporary key.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                        required:
                        - accessKeyId
                        - secretAccessKey
                        type: object
                      encryption:
                        description: "Asks for server-side encryption of all that is written. `encryption: {}` uses the store's own keys."
                        nullable: true
                        properties:
                          kmsKeyId:
                            description: The KMS key to encrypt with.
                            nullable: true
                            type: string
                        type: object
                      endpoint:
                        description: "The URL of a store other than AWS, such as `http://minio.shop:9000`. Default: AWS."
                        nullable: true
                        type: string
                      format:
                        description: |-
                          `Ndjson` and `Lines` have each value on a line. `Envelope` has whole Kafka records, and `Parquet` columns.
                          Default: `Ndjson`.
                        enum:
                        - Ndjson
                        - Lines
                        - Envelope
                        - Csv
                        - Json
                        - Parquet
                        - Avro
                        - null
                        nullable: true
                        type: string
                      metadataFields:
                        description: "Parts of the envelope to add to each `Ndjson` or `Parquet` row, each named with an underscore first: `_offset`."
                        items:
                          description: A part of a record's envelope.
                          enum:
                          - key
                          - headers
                          - topic
                          - partition
                          - offset
                          - timestamp
                          - object
                          type: string
                        type: array
                      parquet:
                        description: Settings of the `Parquet` format.
                        nullable: true
                        properties:
                          schema:
                            description: "The columns. Default: those of each record's schema or CSV file, or else inferred from its JSON."
                            items:
                              description: One column.
                              properties:
                                name:
                                  description: The name of the column, and of the field that fills it.
                                  maxLength: 255
                                  minLength: 1
                                  type: string
                                required:
                                  description: "Whether a record in which it is absent or null is a bad record. Default: false."
                                  nullable: true
                                  type: boolean
                                type:
                                  description: "Such as `string`, `int64`, `decimal(18,2)`, `timestamp`, `list<string>` or `struct<city: string, zip: int32>`."
                                  maxLength: 16384
                                  type: string
                              required:
                              - name
                              - type
                              type: object
                            maxItems: 4096
                            minItems: 1
                            nullable: true
                            type: array
                          unknownFields:
                            description: |-
                              What becomes of a field that has no column. `Drop` leaves it out, and counts it. `Refuse` makes its record bad.
                              `Rescue` keeps it in the column `_rescued`, and `Add` gives it a column. Default: `Add` for JSON with no `schema`; or
                              else the record halts, whatever `onBadRecord` says.
                            enum:
                            - Drop
                            - Refuse
                            - Rescue
                            - Add
                            - null
                            nullable: true
                            type: string
                        type: object
                      path:
                        description: |-
                          A file's directory, after the prefix. It takes `{topic}`, `{partition}`, a field such as `{.country}`, and the
                          record's time in UTC: `%Y`, `%m`, `%d`, `%j`, `%H`, `%M`. Not for `Envelope`.
                          Default: `{topic}/`, or none if the source is a bucket of plain files.
                        maxLength: 160
                        nullable: true
                        type: string
                      pathStyle:
                        description: "Whether the bucket is named in a URL's path, not its host. Default: true if there is an `endpoint`."
                        nullable: true
                        type: boolean
                      prefix:
                        description: "What all keys start with, such as `orders/`. Immutable. Default: the whole bucket."
                        maxLength: 512
                        nullable: true
                        type: string
                      region:
                        description: "The bucket's region. Default: the one that the bucket says it is in."
                        nullable: true
                        type: string
                      stagingPrefix:
                        description: "The directory of the checkpoints and staged files, from the root of the bucket. Immutable. Default: `<prefix>_penstock/`."
                        maxLength: 512
                        minLength: 1
                        nullable: true
                        type: string
                      storageClass:
                        description: "The storage class of published files, such as `STANDARD_IA`. Default: the bucket's."
                        nullable: true
                        type: string
                      targetFileBytes:
                        description: "A file that reaches this size is closed, and appears with the next commit; 4Gi at most. Default: 128Mi."
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                        x-kubernetes-int-or-string: true
                      timeFrom:
                        description: "Takes the time for `path` from a field of the value. Default: the record's timestamp."
                        nullable: true
                        properties:
                          field:
                            description: >-
                              A path such as `.created_at`, after the transform. It holds a timestamp, RFC
                              3339 text or a number.
                            maxLength: 512
                            type: string
                          unit:
                            description: "What a number counts since the Unix epoch. Default: `Millis`, and one that would be before March 1973 is a bad record."
                            enum:
                            - Seconds
                            - Millis
                            - Micros
                            - Nanos
                            - null
                            nullable: true
                            type: string
                        required:
                        - field
                        type: object
                      tls:
                        description: Trust in a private CA.
                        nullable: true
                        properties:
                          ca:
                            description: PEM certificates to trust beside the public roots.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                        type: object
                    required:
                    - bucket
                    type: object
                    x-kubernetes-validations:
                    - message: bucket is fixed once the Pipeline exists
                      rule: >-
                        has(self.bucket) == has(oldSelf.bucket) && (!has(self.bucket) || self.bucket ==
                        oldSelf.bucket)
                    - message: prefix is fixed once the Pipeline exists
                      rule: >-
                        has(self.prefix) == has(oldSelf.prefix) && (!has(self.prefix) || self.prefix ==
                        oldSelf.prefix)
                    - message: stagingPrefix is fixed once the Pipeline exists
                      rule: >-
                        has(self.stagingPrefix) == has(oldSelf.stagingPrefix) &&
                        (!has(self.stagingPrefix) || self.stagingPrefix == oldSelf.stagingPrefix)
                  stdout:
                    additionalProperties: false
                    description: >-
                      Prints each record as a line of JSON. It keeps no progress, so a restart prints
                      records again.
                    nullable: true
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of kafka, s3, iceberg, stdout
                  rule: "[has(self.kafka), has(self.s3), has(self.iceberg), has(self.stdout)].exists_one(set, set)"
              source:
                description: Where records come from.
                properties:
                  kafka:
                    description: Reads Kafka topics.
                    nullable: true
                    properties:
                      bootstrapServers:
                        description: "`host:port` of one or more brokers."
                        items:
                          type: string
                        minItems: 1
                        type: array
                      client:
                        description: |-
                          The client that moves records. `Auto` is Penstock's own, unless a setting or the cluster needs librdkafka.
                          Default: `Auto`.
                        enum:
                        - Auto
                        - Librdkafka
                        - null
                        nullable: true
                        type: string
                      config:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: >-
                          Further client properties, for tuning, under librdkafka's names. Those that
                          could break a guarantee are refused.
                        type: object
                      consumerGroup:
                        description: "The group that positions are copied to, for lag tools. They are never resumed from. Default: `penstock.<id>`."
                        maxLength: 249
                        minLength: 1
                        nullable: true
                        type: string
                      excludeTopics:
                        description: >-
                          Leaves out topics that `topicPattern` matches. Each entry is a name or a
                          regular expression for a whole name.
                        items:
                          type: string
                        type: array
                      key:
                        description: "How keys are encoded. Default: `Bytes`."
                        nullable: true
                        properties:
                          format:
                            description: "`Registry` is Avro, Protobuf or JSON Schema in the Confluent wire format. It is written out as JSON, unless the sink says otherwise."
                            enum:
                            - Bytes
                            - Json
                            - Registry
                            type: string
                        required:
                        - format
                        type: object
                      sasl:
                        description: Logs in with a password, an OAuth client or an AWS identity.
                        nullable: true
                        properties:
                          audience:
                            description: The audience to ask for, where the issuer needs one.
                            maxLength: 1024
                            minLength: 1
                            nullable: true
                            type: string
                          clientId:
                            description: The OAuth client's id.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                          clientSecret:
                            description: The OAuth client's secret.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          extensions:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            description: >-
                              Sent to the broker with an OAuth token, such as Confluent Cloud's
                              `logicalCluster` and `identityPoolId`.
                            type: object
                          mechanism:
                            description: "The mechanism. Default: `ScramSha512`."
                            enum:
                            - Plain
                            - ScramSha256
                            - ScramSha512
                            - OAuthBearer
                            - AwsMskIam
                            - null
                            nullable: true
                            type: string
                          password:
                            description: The user's password, for `Plain` and SCRAM.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          region:
                            description: "The cluster's region, for `AwsMskIam`. Default: the one in a broker's host name, then the SDK's chain."
                            maxLength: 64
                            nullable: true
                            pattern: ^[a-z0-9-]+$
                            type: string
                          scope:
                            description: The OAuth scopes to ask for, with spaces between them.
                            maxLength: 1024
                            minLength: 1
                            nullable: true
                            type: string
                          tokenEndpoint:
                            description: The URL that gives tokens for client credentials, for `OAuthBearer`.
                            maxLength: 1024
                            nullable: true
                            type: string
                          tokenEndpointTls:
                            description: For an `https` token endpoint with a private CA or mutual TLS.
                            nullable: true
                            properties:
                              ca:
                                description: The CAs to trust, instead of the public roots.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              certificate:
                                description: The client's certificate, for mutual TLS.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              key:
                                description: The client's private key, not encrypted.
                                nullable: true
                                properties:
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                required:
                                - secretKeyRef
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set certificate and key together
                              rule: has(self.certificate) == has(self.key)
                          username:
                            description: The user's name, for `Plain` and SCRAM.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                        type: object
                        x-kubernetes-validations:
                        - message: Plain and SCRAM need username and password, and no other mechanism takes them
                          rule: "has(self.mechanism) && self.mechanism in ['OAuthBearer', 'AwsMskIam'] ? !has(self.username) && !has(self.password) : has(self.username) && has(self.password)"
                        - message: >-
                            OAuthBearer needs tokenEndpoint, clientId and clientSecret, and no other
                            mechanism takes them
                          rule: "has(self.mechanism) && self.mechanism == 'OAuthBearer' ? has(self.tokenEndpoint) && has(self.clientId) && has(self.clientSecret) : !has(self.tokenEndpoint) && !has(self.clientId) && !has(self.clientSecret)"
                      schemaRegistry:
                        description: The registry of format `Registry`, `syncSchemas` and `backup.schemas`.
                        nullable: true
                        properties:
                          password:
                            description: Its password.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          tls:
                            description: For an `https` URL with a private CA or mutual TLS.
                            nullable: true
                            properties:
                              ca:
                                description: The CAs to trust, instead of the public roots.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              certificate:
                                description: The client's certificate, for mutual TLS.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              key:
                                description: The client's private key, not encrypted.
                                nullable: true
                                properties:
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                required:
                                - secretKeyRef
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set certificate and key together
                              rule: has(self.certificate) == has(self.key)
                          url:
                            description: Such as `https://registry.shop:8081`.
                            maxLength: 1024
                            type: string
                          username:
                            description: The name for basic authentication.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                        required:
                        - url
                        type: object
                        x-kubernetes-validations:
                        - message: set username and password together
                          rule: has(self.username) == has(self.password)
                      startFrom:
                        description: "Where the first run starts. Partitions that appear later start at their beginning. Default: `position: Earliest`."
                        nullable: true
                        properties:
                          consumerGroup:
                            description: The offsets that this consumer group has committed.
                            maxLength: 249
                            minLength: 1
                            nullable: true
                            type: string
                          offsets:
                            description: An offset for each of some partitions.
                            items:
                              description: An offset in one partition.
                              properties:
                                offset:
                                  description: The offset.
                                  format: int64
                                  minimum: 0.0
                                  type: integer
                                partition:
                                  description: The partition's number.
                                  format: int32
                                  minimum: 0.0
                                  type: integer
                                topic:
                                  description: The topic.
                                  maxLength: 249
                                  pattern: ^[A-Za-z0-9._-]+$
                                  type: string
                              required:
                              - offset
                              - partition
                              - topic
                              type: object
                            maxItems: 10000
                            minItems: 1
                            nullable: true
                            type: array
                          position:
                            description: One end of the log.
                            enum:
                            - Earliest
                            - Latest
                            - null
                            nullable: true
                            type: string
                          timestamp:
                            description: The first record at or after this RFC 3339 time.
                            format: date-time
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of position, timestamp, offsets, consumerGroup
                          rule: "[has(self.position), has(self.timestamp), has(self.offsets), has(self.consumerGroup)].exists_one(set, set)"
                      stopAt:
                        description: "Makes the pipeline bounded: it ends just before this position, as the first run finds it. Immutable."
                        nullable: true
                        properties:
                          consumerGroup:
                            description: The offsets that this consumer group has committed.
                            maxLength: 249
                            minLength: 1
                            nullable: true
                            type: string
                          offsets:
                            description: An offset for each of some partitions.
                            items:
                              description: An offset in one partition.
                              properties:
                                offset:
                                  description: The offset.
                                  format: int64
                                  minimum: 0.0
                                  type: integer
                                partition:
                                  description: The partition's number.
                                  format: int32
                                  minimum: 0.0
                                  type: integer
                                topic:
                                  description: The topic.
                                  maxLength: 249
                                  pattern: ^[A-Za-z0-9._-]+$
                                  type: string
                              required:
                              - offset
                              - partition
                              - topic
                              type: object
                            maxItems: 10000
                            minItems: 1
                            nullable: true
                            type: array
                          position:
                            description: One end of the log.
                            enum:
                            - Earliest
                            - Latest
                            - null
                            nullable: true
                            type: string
                          timestamp:
                            description: The first record at or after this RFC 3339 time.
                            format: date-time
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of position, timestamp, offsets, consumerGroup
                          rule: "[has(self.position), has(self.timestamp), has(self.offsets), has(self.consumerGroup)].exists_one(set, set)"
                      tls:
                        description: "Turns on TLS, with host name checks. `tls: {}` trusts the public roots."
                        nullable: true
                        properties:
                          ca:
                            description: The CAs to trust, instead of the public roots.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                          certificate:
                            description: The client's certificate, for mutual TLS.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                          key:
                            description: The client's private key, not encrypted.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set certificate and key together
                          rule: has(self.certificate) == has(self.key)
                      topicPattern:
                        description: |-
                          Reads every topic whose whole name matches this regular expression, now or later. Kafka's own topics never match, nor
                          do Penstock's, nor those that Penstock has filled from the sink's cluster.
                        maxLength: 4096
                        minLength: 1
                        nullable: true
                        type: string
                      topics:
                        description: The topics to read. One that does not exist yet is waited for.
                        items:
                          maxLength: 249
                          pattern: ^[A-Za-z0-9._-]+$
                          type: string
                        minItems: 1
                        nullable: true
                        type: array
                      value:
                        description: "How values are encoded. Default: `Json` if a transform or the sink needs fields, or else `Bytes`."
                        nullable: true
                        properties:
                          format:
                            description: "`Registry` is Avro, Protobuf or JSON Schema in the Confluent wire format. It is written out as JSON, unless the sink says otherwise."
                            enum:
                            - Bytes
                            - Json
                            - Registry
                            type: string
                        required:
                        - format
                        type: object
                    required:
                    - bootstrapServers
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of topics, topicPattern
                      rule: "[has(self.topics), has(self.topicPattern)].exists_one(set, set)"
                    - message: stopAt is fixed once the Pipeline exists
                      rule: >-
                        has(self.stopAt) == has(oldSelf.stopAt) && (!has(self.stopAt) || self.stopAt ==
                        oldSelf.stopAt)
                  s3:
                    description: Reads the objects under a prefix, and then ends.
                    nullable: true
                    properties:
                      assumeRole:
                        description: A role to assume with those credentials.
                        nullable: true
                        properties:
                          arn:
                            description: The role's ARN.
                            type: string
                          externalId:
                            description: The external id that the role asks for.
                            nullable: true
                            type: string
                        required:
                        - arn
                        type: object
                      bucket:
                        description: The bucket's name. Immutable.
                        maxLength: 255
                        minLength: 1
                        type: string
                      credentials:
                        description: "Static keys. Default: the AWS SDK's chain, which covers IRSA and Pod Identity through `pod.serviceAccountName`."
                        nullable: true
                        properties:
                          accessKeyId:
                            description: The key's id.
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                          secretAccessKey:
                            description: The key's secret.
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          sessionToken:
                            description: The token of a temporary key.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                        required:
                        - accessKeyId
                        - secretAccessKey
                        type: object
                      csv:
                        description: Settings of the `Csv` format.
                        nullable: true
                        properties:
                          allowShortRows:
                            description: "Whether a row may lack its last cells, which are then empty. Default: false."
                            nullable: true
                            type: boolean
                          columns:
                            description: |-
                              Names that each file's header has, in any order and letter case. The header is found by them, and by those in
                              `types`, whatever is above it.
                            items:
                              maxLength: 255
                              type: string
                            maxItems: 4096
                            type: array
                          comment:
                            description: What the lines to leave out start with, such as `#`.
                            maxLength: 8
                            minLength: 1
                            nullable: true
                            type: string
                          dateFormat:
                            description: "How dates are written, such as `%d/%m/%Y`. A time may follow. Default: any usual way that can mean only one day."
                            maxLength: 64
                            nullable: true
                            type: string
                          decimalMark:
                            description: "Whether `1.234` has a fraction, as with `Point`, or a thousands mark. Default: as each file's other numbers show."
                            enum:
                            - Point
                            - Comma
                            - null
                            nullable: true
                            type: string
                          delimiter:
                            description: "One ASCII character, or `Comma`, `Semicolon`, `Tab`, `Pipe` or `Space`. Default: `Detect`, for each object."
                            nullable: true
                            type: string
                          encoding:
                            description: "The encoding of files that have no byte order mark. Default: `Utf8`."
                            enum:
                            - Utf8
                            - Utf16Le
                            - Utf16Be
                            - Windows1250
                            - Windows1251
                            - Windows1252
                            - Latin1
                            - MacRoman
                            - ShiftJis
                            - Gbk
                            - Big5
                            - EucKr
                            - Raw
                            - null
                            nullable: true
                            type: string
                          header:
                            description: "Whether a row names the columns. If not, `columns` does, or they are `column1`, `column2` and so on. Default: true."
                            nullable: true
                            type: boolean
                          nulls:
                            description: >-
                              What stands for null in any column. In one that is not text, so do an empty
                              cell, `NULL`, `N/A` and the like.
                            items:
                              maxLength: 64
                              type: string
                            maxItems: 100
                            type: array
                          quoting:
                            description: "Whether a cell that starts with `\"` is quoted. If not, quotes are text like any other. Default: true."
                            nullable: true
                            type: boolean
                          skipFooter:
                            description: |-
                              How many rows at the end are not data, such as totals. One that looks like data is a bad record. With 0, a row that
                              looks like totals is data.
                            format: uint32
                            maximum: 100.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          skipRows:
                            description: |-
                              How many lines come before the first row, if no names find the header. If it is not set, a line that looks like a
                              title is an error.
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          timeZone:
                            description: >-
                              The zone of a `timestamp` that has no offset, such as `UTC` or `Europe/Berlin`.
                              Without it, such a row is bad.
                            maxLength: 64
                            nullable: true
                            type: string
                          types:
                            additionalProperties:
                              type: string
                            description: |-
                              The types of some columns, by name: `string`, `boolean`, `int64`, `double`, `decimal(18,2)`, `date`, `timestamp`, or
                              another of Parquet's that has no parts. Other cells stay text.
                            type: object
                        type: object
                      encoding:
                        description: "The encoding of text that has no byte order mark. `Raw` takes the bytes of `Lines` as they are. Default: `Utf8`."
                        enum:
                        - Utf8
                        - Utf16Le
                        - Utf16Be
                        - Windows1250
                        - Windows1251
                        - Windows1252
                        - Latin1
                        - MacRoman
                        - ShiftJis
                        - Gbk
                        - Big5
                        - EucKr
                        - Raw
                        - null
                        nullable: true
                        type: string
                      endpoint:
                        description: "The URL of a store other than AWS, such as `http://minio.shop:9000`. Default: AWS."
                        nullable: true
                        type: string
                      exclude:
                        description: Globs for the keys to leave out. Immutable.
                        items:
                          maxLength: 512
                          type: string
                        maxItems: 100
                        type: array
                      format:
                        description: "How objects are cut into records. Compression is told from the bytes. Default: `Ndjson`."
                        enum:
                        - Ndjson
                        - Lines
                        - Envelope
                        - Csv
                        - Json
                        - Parquet
                        - Avro
                        - null
                        nullable: true
                        type: string
                      include:
                        description: "Globs for the keys to read, after the prefix. One with no slash matches a name at any depth. Immutable. Default: all."
                        items:
                          maxLength: 512
                          type: string
                        maxItems: 100
                        type: array
                      key:
                        description: "How the keys in `Envelope` files are encoded. Default: `Bytes`."
                        nullable: true
                        properties:
                          format:
                            description: "`Registry` is Avro, Protobuf or JSON Schema in the Confluent wire format. It is written out as JSON, unless the sink says otherwise."
                            enum:
                            - Bytes
                            - Json
                            - Registry
                            type: string
                        required:
                        - format
                        type: object
                      partitionColumns:
                        description: |-
                          Whether a directory under the prefix such as `dt=2026-02-03/` becomes a field of each record that lacks it. Not for
                          `Lines` or `Envelope`. Default: true, except for files that Connect's S3 sink or Penstock has named.
                        nullable: true
                        type: boolean
                      pathStyle:
                        description: "Whether the bucket is named in a URL's path, not its host. Default: true if there is an `endpoint`."
                        nullable: true
                        type: boolean
                      prefix:
                        description: "What all keys start with, such as `orders/`. Immutable. Default: the whole bucket."
                        maxLength: 512
                        nullable: true
                        type: string
                      region:
                        description: "The bucket's region. Default: the one that the bucket says it is in."
                        nullable: true
                        type: string
                      restore:
                        description: >-
                          Restores a backup in `Envelope` files, or part of it, even while it is being
                          written. Immutable.
                        nullable: true
                        properties:
                          allowPartial:
                            description: "Whether to take what the backup has, instead of waiting for `until` and for unpublished files. Default: false."
                            nullable: true
                            type: boolean
                          groups:
                            description: >-
                              Puts these groups of `backup.groups` at their next record. Each entry is a name
                              or a regular expression for a whole name.
                            items:
                              maxLength: 249
                              minLength: 1
                              type: string
                            maxItems: 1000
                            type: array
                          stagingPrefix:
                            description: The backup's `stagingPrefix`, if it has one.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                          topics:
                            description: "Only these topics. Default: all."
                            items:
                              maxLength: 249
                              type: string
                            maxItems: 1000
                            minItems: 1
                            nullable: true
                            type: array
                          until:
                            description: >-
                              Only records stamped before this RFC 3339 time. The restore waits until the
                              backup has reached it.
                            format: date-time
                            nullable: true
                            type: string
                        type: object
                      schemaRegistry:
                        description: The registry of format `Registry`, for `Envelope` files.
                        nullable: true
                        properties:
                          password:
                            description: Its password.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          tls:
                            description: For an `https` URL with a private CA or mutual TLS.
                            nullable: true
                            properties:
                              ca:
                                description: The CAs to trust, instead of the public roots.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              certificate:
                                description: The client's certificate, for mutual TLS.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: The key of a ConfigMap that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  value:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of value, secretKeyRef, configMapKeyRef
                                  rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                              key:
                                description: The client's private key, not encrypted.
                                nullable: true
                                properties:
                                  secretKeyRef:
                                    description: The key of a Secret that holds it.
                                    properties:
                                      key:
                                        description: The key within it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                required:
                                - secretKeyRef
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set certificate and key together
                              rule: has(self.certificate) == has(self.key)
                          url:
                            description: Such as `https://registry.shop:8081`.
                            maxLength: 1024
                            type: string
                          username:
                            description: The name for basic authentication.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                        required:
                        - url
                        type: object
                        x-kubernetes-validations:
                        - message: set username and password together
                          rule: has(self.username) == has(self.password)
                      splitBy:
                        description: |-
                          `Key` spreads objects over the shards; `Directory` keeps a directory's objects in order. Immutable. Default: `Key`, or
                          `Directory` for `Envelope`.
                        enum:
                        - Key
                        - Directory
                        - null
                        nullable: true
                        type: string
                      tls:
                        description: Trust in a private CA.
                        nullable: true
                        properties:
                          ca:
                            description: PEM certificates to trust beside the public roots.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: The key of a ConfigMap that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: The key of a Secret that holds it.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: The text itself.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value, secretKeyRef, configMapKeyRef
                              rule: "[has(self.value), has(self.secretKeyRef), has(self.configMapKeyRef)].exists_one(set, set)"
                        type: object
                      value:
                        description: "How values are encoded. Default: `Bytes` for `Lines`, or else `Json` if a transform or the sink needs fields."
                        nullable: true
                        properties:
                          format:
                            description: "`Registry` is Avro, Protobuf or JSON Schema in the Confluent wire format. It is written out as JSON, unless the sink says otherwise."
                            enum:
                            - Bytes
                            - Json
                            - Registry
                            type: string
                        required:
                        - format
                        type: object
                      verify:
                        description: "Whether each shard lists its objects again at the end, to report any that changed behind it. Default: true."
                        nullable: true
                        type: boolean
                      watch:
                        description: |-
                          Keeps the source running, and reads each new object once, whatever its name or time. The prefix may hold up to
                          1,000,000 objects to read. Immutable.
                        nullable: true
                        properties:
                          interval:
                            description: "The pause between one listing of the prefix and the next, from 1s to 24h. Default: 1m."
                            maxLength: 32
                            nullable: true
                            pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                            type: string
                        type: object
                    required:
                    - bucket
                    type: object
                    x-kubernetes-validations:
                    - message: bucket is fixed once the Pipeline exists
                      rule: >-
                        has(self.bucket) == has(oldSelf.bucket) && (!has(self.bucket) || self.bucket ==
                        oldSelf.bucket)
                    - message: prefix is fixed once the Pipeline exists
                      rule: >-
                        has(self.prefix) == has(oldSelf.prefix) && (!has(self.prefix) || self.prefix ==
                        oldSelf.prefix)
                    - message: include is fixed once the Pipeline exists
                      rule: >-
                        has(self.include) == has(oldSelf.include) && (!has(self.include) ||
                        self.include == oldSelf.include)
                    - message: exclude is fixed once the Pipeline exists
                      rule: >-
                        has(self.exclude) == has(oldSelf.exclude) && (!has(self.exclude) ||
                        self.exclude == oldSelf.exclude)
                    - message: splitBy is fixed once the Pipeline exists
                      rule: >-
                        has(self.splitBy) == has(oldSelf.splitBy) && (!has(self.splitBy) ||
                        self.splitBy == oldSelf.splitBy)
                    - message: restore is fixed once the Pipeline exists
                      rule: >-
                        has(self.restore) == has(oldSelf.restore) && (!has(self.restore) ||
                        self.restore == oldSelf.restore)
                    - message: watch is fixed once the Pipeline exists
                      rule: >-
                        has(self.watch) == has(oldSelf.watch) && (!has(self.watch) || self.watch ==
                        oldSelf.watch)
                type: object
                x-kubernetes-validations:
                - message: set exactly one of kafka, s3
                  rule: "[has(self.kafka), has(self.s3)].exists_one(set, set)"
                - message: the kind of source is fixed once the Pipeline exists
                  rule: has(self.kafka) == has(oldSelf.kafka)
              suspend:
                description: "Checkpoints, then removes the pods, until it is unset. Default: false."
                type: boolean
              transform:
                description: Changes, drops, routes or splits each record.
                nullable: true
                properties:
                  runOnTombstones:
                    description: |-
                      `true` runs the whole program on tombstones, with `.` null; they stay tombstones, unless it aborts. `false` passes them
                      on as they are. Default: they get what the program does to keys, headers and topics, and halt if that needs the value.
                    nullable: true
                    type: boolean
                  secrets:
                    additionalProperties:
                      description: Text that can only be read from a Secret.
                      properties:
                        secretKeyRef:
                          description: The key of a Secret that holds it.
                          properties:
                            key:
                              description: The key within it.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                          required:
                          - key
                          - name
                          type: object
                      required:
                      - secretKeyRef
                      type: object
                    description: What the program can read with `get_secret("name")`, such as a key to hash with.
                    type: object
                  vrl:
                    description: >-
                      A program in the Vector Remap Language. `.` is the value, and `%key`,
                      `%headers`, `%topic` and `%timestamp` can be set too.
                    maxLength: 65536
                    type: string
                required:
                - vrl
                type: object
            required:
            - sink
            - source
            type: object
            x-kubernetes-validations:
            - message: id is fixed once the Pipeline exists
              rule: has(self.id) == has(oldSelf.id) && (!has(self.id) || self.id == oldSelf.id)
          status:
            default:
              observedGeneration: -1
            description: How the pipeline stands.
            nullable: true
            properties:
              autoscale:
                description: The number of pods that `spec.autoscale` has chosen, and why.
                nullable: true
                properties:
                  reason:
                    description: Why it chose that number.
                    type: string
                  replicas:
                    description: The number of pods.
                    format: int32
                    type: integer
                required:
                - reason
                - replicas
                type: object
              completionTime:
                description: When a bounded pipeline had committed all of its source.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: "`Ready`, `Reconciling`, `Stalled`, `RecoveryRequired`, `Suspended`, `Succeeded` and `Degraded`."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              forwarding:
                description: Whether a Kafka mirror writes batches without opening them.
                nullable: true
                properties:
                  enabled:
                    description: Whether batches are forwarded without decompressing them.
                    type: boolean
                  reason:
                    description: Why not.
                    nullable: true
                    type: string
                required:
                - enabled
                type: object
              hotPartitions:
                description: >-
                  The partitions in which records arrive faster than a whole pod reads. The first
                  16 are listed.
                items:
                  type: string
                type: array
              id:
                description: The id that names the checkpoints.
                nullable: true
                type: string
              lag:
                description: >-
                  How far reading and committing are behind the end of the source. Absent while
                  that is unknown.
                nullable: true
                properties:
                  records:
                    description: Offsets not yet read, over all partitions.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  seconds:
                    description: For how long the furthest partition has been behind.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  uncommitted:
                    description: "What is in the source and not in the sink, whether or not it has been read: what losing the source now would cost."
                    nullable: true
                    properties:
                      records:
                        description: Offsets, over all partitions. For objects that are yet to be read, an estimate.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      seconds:
                        description: The age of the oldest.
                        format: uint64
                        minimum: 0.0
                        type: integer
                    required:
                    - records
                    - seconds
                    type: object
                required:
                - records
                - seconds
                type: object
              lastCheckpoint:
                description: The latest checkpoint attempt of any shard.
                nullable: true
                properties:
                  checkpointId:
                    description: Counts the shard's checkpoints.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  duration:
                    description: How long the whole cycle took.
                    type: string
                  epoch:
                    description: The fencing epoch that it was made under.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  error:
                    description: What went wrong.
                    nullable: true
                    type: string
                  failureDisposition:
                    description: "`Retryable` if it certainly did not commit, `RequiresRecovery` if that is unknown."
                    nullable: true
                    type: string
                  shard:
                    description: The shard that made it.
                    format: uint16
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  success:
                    description: Whether it is known to have committed.
                    type: boolean
                  time:
                    description: When it ended.
                    format: date-time
                    type: string
                required:
                - checkpointId
                - duration
                - epoch
                - shard
                - success
                - time
                type: object
              lastFailedCheckpoint:
                description: >-
                  The latest attempt that failed, or that committed and then could not open the
                  next write.
                nullable: true
                properties:
                  checkpointId:
                    description: Counts the shard's checkpoints.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  duration:
                    description: How long the whole cycle took.
                    type: string
                  epoch:
                    description: The fencing epoch that it was made under.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  error:
                    description: What went wrong.
                    nullable: true
                    type: string
                  failureDisposition:
                    description: "`Retryable` if it certainly did not commit, `RequiresRecovery` if that is unknown."
                    nullable: true
                    type: string
                  shard:
                    description: The shard that made it.
                    format: uint16
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  success:
                    description: Whether it is known to have committed.
                    type: boolean
                  time:
                    description: When it ended.
                    format: date-time
                    type: string
                required:
                - checkpointId
                - duration
                - epoch
                - shard
                - success
                - time
                type: object
              lastMove:
                description: >-
                  The latest time that the operator moved work between pods that were all
                  staying, and why.
                nullable: true
                properties:
                  message:
                    description: What moved, and why.
                    type: string
                  time:
                    description: When it was decided.
                    format: date-time
                    type: string
                required:
                - message
                - time
                type: object
              observedGeneration:
                default: -1
                description: The generation of the spec that this status is about.
                format: int64
                type: integer
              progress:
                description: How much of a bucket has been read.
                nullable: true
                properties:
                  bytes:
                    description: Stored bytes that were read.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  objects:
                    description: Objects that were read to their end.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  totalBytes:
                    description: All stored bytes, as far as they have been listed.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  totalObjects:
                    description: All objects, as far as they have been listed.
                    format: uint64
                    minimum: 0.0
                    type: integer
                required:
                - bytes
                - objects
                - totalBytes
                - totalObjects
                type: object
              readyReplicas:
                description: The number of them that have logged in to source and sink.
                format: int32
                nullable: true
                type: integer
              recover:
                description: What became of each entry of `spec.recover`.
                items:
                  description: What became of a rewind or a recovery.
                  properties:
                    id:
                      description: Its id in the spec.
                      type: string
                    message:
                      description: Where it landed, or why it was not applied.
                      type: string
                    state:
                      description: "`Pending`, `Applied`, `Unmatched` if no incident has the id, or `Refused` if that incident does not take the action."
                      type: string
                  required:
                  - id
                  - message
                  - state
                  type: object
                type: array
              recovery:
                description: What has stopped, to protect the guarantee. The first 32 incidents are listed.
                items:
                  description: One incident.
                  properties:
                    actions:
                      default: []
                      description: What `spec.recover` may answer it with.
                      items:
                        type: string
                      type: array
                    command:
                      description: A command that answers it.
                      nullable: true
                      type: string
                    id:
                      description: The same for as long as the incident lasts.
                      type: string
                    message:
                      description: What happened and where.
                      type: string
                    reason:
                      description: Its cause, such as `DataLost`.
                      type: string
                    shard:
                      description: The shard that it is in.
                      format: uint16
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                  required:
                  - id
                  - message
                  - reason
                  - shard
                  type: object
                type: array
              replicas:
                description: The number of worker pods.
                format: int32
                nullable: true
                type: integer
              resharding:
                description: The change of the shards that is due, under way or has failed.
                nullable: true
                properties:
                  from:
                    description: The number of shards before it.
                    format: uint16
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  message:
                    description: How far it has come, or why it has failed.
                    type: string
                  state:
                    description: "`Waiting` for the pods, `Closing` the old shards, or `Failed`. While there are pods, one that has failed is tried again."
                    type: string
                  to:
                    description: The number after it. It is the same if only partitions move.
                    format: uint16
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                required:
                - from
                - message
                - state
                - to
                type: object
              rewind:
                description: What became of `spec.rewind`, and where it landed.
                nullable: true
                properties:
                  id:
                    description: Its id in the spec.
                    type: string
                  message:
                    description: Where it landed, or why it was not applied.
                    type: string
                  state:
                    description: "`Pending`, `Applied`, `Unmatched` if no incident has the id, or `Refused` if that incident does not take the action."
                    type: string
                required:
                - id
                - message
                - state
                type: object
              selector:
                description: The label selector of the worker pods.
                nullable: true
                type: string
              shardCount:
                description: The number of shards that it has now.
                format: uint16
                maximum: 65535.0
                minimum: 0.0
                nullable: true
                type: integer
              shards:
                description: The shards that have work, or have had some.
                items:
                  description: One shard.
                  properties:
                    checkpointId:
                      description: The newest checkpoint known to be durable.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    epoch:
                      description: >-
                        The newest epoch known to be durable. A sink that shows less is
                        `CheckpointMissing`.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    id:
                      description: Its number.
                      format: uint16
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    pod:
                      description: The pod that holds it.
                      nullable: true
                      type: string
                    state:
                      description: "`Idle`, `Opening`, `Running`, `Retrying`, `Fenced`, `Stopped`, `Resharding` or `Finished`. Absent while no pod holds it."
                      nullable: true
                      type: string
                  required:
                  - checkpointId
                  - epoch
                  - id
                  type: object
                type: array
              skipped:
                description: Records that did not reach the sink, since the pipeline began.
                nullable: true
                properties:
                  badRecords:
                    description: Those that could not be read or written, and were skipped or made dead letters.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  fields:
                    description: "Fields that had no column, and that `unknownFields: Drop` left out."
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  lostFiles:
                    description: >-
                      Committed files that were removed before they were published or restored, and
                      were given up on request.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  lostRecords:
                    description: Offsets that were gone before they were read, and were skipped on request.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  rescuedValues:
                    description: Values that fit no column, and were kept in the column `_rescued`.
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  restsOfObjects:
                    description: >-
                      Objects whose rest could not be read, and was skipped or made a dead letter.
                      How many records that was is unknown.
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  tombstones:
                    description: Those with no value, which `Ndjson` and `Lines` files leave out.
                    format: uint64
                    minimum: 0.0
                    type: integer
                required:
                - badRecords
                - lostFiles
                - lostRecords
                - tombstones
                type: object
              syncGroups:
                description: How the consumer groups of `sink.kafka.syncGroups` stand on the target.
                nullable: true
                properties:
                  groups:
                    description: The first 64, worst first.
                    items:
                      description: One consumer group.
                      properties:
                        message:
                          description: Why, and in which partition.
                          nullable: true
                          type: string
                        name:
                          description: Its name.
                          type: string
                        state:
                          description: "`Synced`, `Trailing`, `Approximate`, `MovedOnTarget`, `ActiveOnTarget`, `Paused`, `Failing` or `NoOffsets`."
                          type: string
                      required:
                      - name
                      - state
                      type: object
                    type: array
                  message:
                    description: Why groups may be missing altogether.
                    nullable: true
                    type: string
                  truncated:
                    description: >-
                      Whether there are more. None of those is in a graver state than the last that
                      is listed.
                    type: boolean
                type: object
            type: object
        required:
        - spec
        title: Pipeline
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}


---
# Source: penstock/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: penstock
  labels:
    app.kubernetes.io/instance: penstock
    app.kubernetes.io/name: penstock
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [penstock.dev]
    resources: [pipelines]
    verbs: [list, watch]
  - apiGroups: [penstock.dev]
    resources: [pipelines/status]
    verbs: [patch]
  # To adopt an object, which changes its owner, takes the right to delete it.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  # Each revision of a Pipeline has its own ConfigMap, and a Secret with copies of the keys that it names.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
# Source: penstock/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: penstock-view
  labels:
    app.kubernetes.io/instance: penstock
    app.kubernetes.io/name: penstock
    app.kubernetes.io/version: 0.1.0
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [penstock.dev]
    resources: [pipelines, pipelines/status, pipelines/scale]
    verbs: [get, list, watch]
---
# Source: penstock/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: penstock-edit
  labels:
    app.kubernetes.io/instance: penstock
    app.kubernetes.io/name: penstock
    app.kubernetes.io/version: 0.1.0
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [penstock.dev]
    resources: [pipelines, pipelines/scale]
    verbs: [create, update, patch, delete, deletecollection]

---
# Source: penstock/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: penstock
  labels:
    app.kubernetes.io/instance: penstock
    app.kubernetes.io/name: penstock
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: penstock}
subjects:
  - kind: ServiceAccount
    name: penstock
    namespace: "penstock-system"
---
# Source: penstock/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: penstock-leader
  namespace: "penstock-system"
  labels:
    app.kubernetes.io/instance: penstock
    app.kubernetes.io/name: penstock
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [penstock-operator]
    verbs: [get, patch]
---
# Source: penstock/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: penstock-leader
  namespace: "penstock-system"
  labels:
    app.kubernetes.io/instance: penstock
    app.kubernetes.io/name: penstock
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: penstock-leader}
subjects:
  - kind: ServiceAccount
    name: penstock
    namespace: "penstock-system"

---
# Source: penstock/templates/operator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: penstock
  namespace: "penstock-system"
  labels:
    app.kubernetes.io/instance: penstock
    app.kubernetes.io/name: penstock
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: penstock
      app.kubernetes.io/instance: "penstock"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: penstock
        app.kubernetes.io/name: penstock
        app.kubernetes.io/version: 0.1.0
      annotations:
        config.linkerd.io/skip-outbound-ports: "8080"
        traffic.sidecar.istio.io/excludeOutboundPorts: "8080"
    spec:
      serviceAccountName: penstock
      automountServiceAccountToken: true
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "localhost/penstock:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - operator
            - '--workers={"allowImageOverride":false,"containerSecurityContext":{},"image":"localhost/penstock:0.1.0","pod":{"env":[]},"podSecurityContext":{},"pullPolicy":"IfNotPresent","pullSecrets":[]}'
            - --lease=penstock-operator
            - --concurrent-upgrades=3
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: RUST_LOG
              value: "warn,penstock=info"
            - name: PENSTOCK_LOG_FORMAT
              value: text
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 3
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
