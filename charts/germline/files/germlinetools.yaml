apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: germlinetools.germline.dev
spec:
  group: germline.dev
  names:
    kind: GermlineTool
    plural: germlinetools
    shortNames:
    - gt
    singular: germlinetool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.copyMethod
      name: Method
      type: string
    - jsonPath: .status.tools
      name: Tools
      type: integer
    - jsonPath: .status.readyCopies
      name: Warm
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.url
      name: URL
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          An untrusted MCP server. Each call to it runs in a confined copy that is used
          once.
        properties:
          spec:
            description: How to run the server, and what it may reach.
            properties:
              affinity:
                description: As in a pod, for the germline's pod.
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
              args:
                description: Replaces the image's CMD, as in a pod. `$(NAME)` expands as in `command`.
                items:
                  type: string
                type: array
              catalogDigest:
                description: >-
                  If set, a germline serves only if its catalog has this digest, which
                  `status.catalogDigest` shows.
                nullable: true
                pattern: ^sha256:[0-9a-fA-F]{64}$
                type: string
              command:
                description: >-
                  Replaces the image's ENTRYPOINT, as in a pod. `$(NAME)` expands to a variable
                  of `env` or a placeholder.
                items:
                  type: string
                type: array
              config:
                description: Public folders, which the germline and every copy see.
                items:
                  properties:
                    configMap:
                      description: >-
                        A ConfigMap in the server's namespace, with a file for each key. It is read
                        when the germline starts.
                      properties:
                        name:
                          description: Its name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    mountPath:
                      description: The folder in which the server finds it, read-only.
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path of letters, digits and -._+@
                        rule: self.matches('^(/[.]?[-A-Za-z0-9_+@][-A-Za-z0-9._+@]*)+/?$')
                      - message: must not be in /proc, /dev, /tmp, /home/germline or /.germline
                        rule: "!self.matches('^/(proc|dev|tmp|home/germline|[.]germline[^/]*)(/|$)')"
                  required:
                  - configMap
                  - mountPath
                  type: object
                maxItems: 8
                type: array
              copyMethod:
                description: "How copies are made. `Auto`, the default, takes the first of `Fork` (with `isolation: Process`), `Restore` and `Restart` that is safe. `Fork` and `Restore`, if set, are used even if the runtime's random numbers would repeat."
                enum:
                - Auto
                - Fork
                - Restore
                - Restart
                nullable: true
                type: string
              env:
                description: >-
                  Public variables, which the germline and every copy see. Put secrets in a
                  sink's `credentials`.
                items:
                  properties:
                    name:
                      description: The variable's name.
                      maxLength: 128
                      pattern: ^[A-Za-z_][A-Za-z0-9_.-]*$
                      type: string
                    value:
                      description: >-
                        Its value. `$(NAME)` expands to an earlier variable or a placeholder; `$$` is a
                        `$`.
                      type: string
                  required:
                  - name
                  - value
                  type: object
                maxItems: 128
                type: array
              excludeTools:
                description: Tools that callers may not list or call, even if `tools` matches them.
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 512
                type: array
              files:
                description: >-
                  Data that copies may read. A sink's copies have only the files that it
                  receives, and the germline has none.
                items:
                  properties:
                    configMap:
                      description: A ConfigMap in the server's namespace, with a file for each key.
                      nullable: true
                      properties:
                        name:
                          description: Its name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    mountPath:
                      description: >-
                        The folder in which copies that receive it find it, read-only. For the others
                        the folder is empty.
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path of letters, digits and -._+@
                        rule: self.matches('^(/[.]?[-A-Za-z0-9_+@][-A-Za-z0-9._+@]*)+/?$')
                      - message: must not be in /proc, /dev, /tmp, /home/germline or /.germline
                        rule: "!self.matches('^/(proc|dev|tmp|home/germline|[.]germline[^/]*)(/|$)')"
                    name:
                      description: The NAME of the source `files/NAME`.
                      maxLength: 40
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    persistentVolumeClaim:
                      description: A claim in the server's namespace.
                      nullable: true
                      properties:
                        claimName:
                          description: Its name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - claimName
                      type: object
                    secret:
                      description: >-
                        A Secret in the server's namespace, with a file for each key. The server sees
                        its values.
                      nullable: true
                      properties:
                        secretName:
                          description: Its name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - secretName
                      type: object
                  required:
                  - mountPath
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a file needs exactly one of configMap, secret and persistentVolumeClaim
                    rule: "[has(self.configMap), has(self.secret), has(self.persistentVolumeClaim)].filter(set, set).size() == 1"
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              idleTimeout:
                description: "With `isolation: Caller`, how long a caller's copy is kept after its last call. `10m` if this is not set."
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration with a unit, such as 30s or 5m, from 100ms to 24h
                  rule: >-
                    self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('100ms') && duration(self) <= duration('24h')
              image:
                description: >-
                  The server's image, unmodified. A tag is resolved once for each revision of the
                  spec.
                maxLength: 512
                type: string
                x-kubernetes-validations:
                - message: image must not be empty or contain spaces
                  rule: self.matches('^[^ \\t\\r\\n]+$')
              imagePullPolicy:
                description: >-
                  As in a pod, for the first germline's pod of a revision. All other pods run
                  exactly the image that it got.
                enum:
                - Always
                - IfNotPresent
                - Never
                nullable: true
                type: string
              imagePullSecrets:
                description: As in a pod.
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
                type: array
              input:
                description: "What the server may ask the caller: `elicitation`, `sampling` or `roots`."
                items:
                  enum:
                  - elicitation
                  - sampling
                  - roots
                  type: string
                maxItems: 3
                type: array
              isolation:
                description: >-
                  With `Pod`, the default, each call gets copies of its own, each in a pod of its
                  own. With `Process` it gets them in its sinks' long-lived pods, which is much
                  faster. With `Caller`, each caller keeps one copy from call to call, for servers
                  that hold state in memory.
                enum:
                - Pod
                - Process
                - Caller
                nullable: true
                type: string
              nodeSelector:
                additionalProperties:
                  type: string
                description: As in a pod, for the germline's pod. Copies run on their germline's node.
                type: object
              podMetadata:
                description: Labels and annotations for all the server's pods.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: keys that start with germline.dev/ are reserved
                      rule: self.all(key, !key.startsWith('germline.dev/'))
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to add.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: keys that start with germline.dev/ are reserved
                      rule: self.all(key, !key.startsWith('germline.dev/'))
                type: object
              pool:
                default:
                  warm: 2
                  max: 16
                description: The size of each germline's pool of copies for each sink.
                properties:
                  max:
                    default: 16
                    description: How many copies may exist at once, ready or busy. Further calls wait in a queue.
                    format: int32
                    maximum: 256.0
                    minimum: 1.0
                    type: integer
                  warm:
                    default: 2
                    description: >-
                      How many copies are kept ready for calls. More are made while calls wait, and
                      go after 30 idle seconds.
                    format: int32
                    maximum: 256.0
                    minimum: 0.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: pool.warm must not be more than pool.max
                  rule: self.warm <= self.max
              priorityClassName:
                description: As in a pod.
                nullable: true
                type: string
              replicas:
                default: 1
                description: >-
                  How many germlines to run, each with its own pool. They are spread over nodes
                  where possible.
                format: int32
                maximum: 64.0
                minimum: 0.0
                type: integer
              resources:
                description: "Requests and limits of each of the server's pods. The limits bind the process that runs in it. With `isolation: Process` each copy has the memory limit (1 GiB if there is none), and a pod's copies share the CPU limit."
                nullable: true
                properties:
                  limits:
                    additionalProperties:
                      description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors. The serialization format is: ``` <quantity> ::= <signedNumber><suffix> (Note that <suffix> may be empty, from the \"\" case in <decimalSI>.) <digit> ::= 0 | 1 | ... | 9 <digits> ::= <digit> | <digit><digits> <number> ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign> ::= \"+\" | \"-\" <signedNumber> ::= <number> | <sign><number> <suffix> ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI> ::= Ki | Mi | Gi | Ti | Pi | Ei (International System of units; See: http://physics.nist.gov/cuu/Units/binary.html) <decimalSI> ::= m | \"\" | k | M | G | T | P | E (Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.) <decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ``` No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities. When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized. Before serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that: - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible. The sign will be omitted unless the number is negative. Examples: - 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\" Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise. Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.) This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                      x-kubernetes-int-or-string: true
                    description: As in a container.
                    nullable: true
                    type: object
                  requests:
                    additionalProperties:
                      description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors. The serialization format is: ``` <quantity> ::= <signedNumber><suffix> (Note that <suffix> may be empty, from the \"\" case in <decimalSI>.) <digit> ::= 0 | 1 | ... | 9 <digits> ::= <digit> | <digit><digits> <number> ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign> ::= \"+\" | \"-\" <signedNumber> ::= <number> | <sign><number> <suffix> ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI> ::= Ki | Mi | Gi | Ti | Pi | Ei (International System of units; See: http://physics.nist.gov/cuu/Units/binary.html) <decimalSI> ::= m | \"\" | k | M | G | T | P | E (Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.) <decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ``` No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities. When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized. Before serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that: - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible. The sign will be omitted unless the number is negative. Examples: - 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\" Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise. Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.) This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                      x-kubernetes-int-or-string: true
                    description: As in a container.
                    nullable: true
                    type: object
                type: object
              securityContext:
                default:
                  runAsUser: 65532
                  runAsGroup: 65532
                description: The user that the server runs as. The image's USER is not used.
                properties:
                  fsGroup:
                    description: A supplementary group's id.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  runAsGroup:
                    default: 65532
                    description: The primary group's id.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 0.0
                    type: integer
                  runAsUser:
                    default: 65532
                    description: The user's id. It cannot be root.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 0.0
                    type: integer
                    x-kubernetes-validations:
                    - message: a server cannot run as root
                      rule: self != 0
                type: object
              signers:
                description: If set, the image runs only with a cosign signature by one of these.
                items:
                  properties:
                    publicKey:
                      description: "The text of a `cosign.pub`: an ECDSA P-256 or RSA key in PEM."
                      maxLength: 4096
                      pattern: -----BEGIN PUBLIC KEY-----
                      type: string
                  required:
                  - publicKey
                  type: object
                maxItems: 16
                type: array
              sinks:
                description: >-
                  The destinations that copies may reach. A call runs one copy for each that
                  serves its tool.
                items:
                  properties:
                    allowStandIns:
                      description: >-
                        Accepts that the sink may get writes that were made with stand-ins for withheld
                        arguments.
                      type: boolean
                    credentials:
                      description: Secrets for these endpoints.
                      items:
                        properties:
                          delivery:
                            description: >-
                              With `Placeholder`, the default, the server never sees the secret. `Plain`
                              gives the sink's copies the real value, for databases and request signing; they are
                              then made by `Restart`.
                            enum:
                            - Placeholder
                            - Plain
                            nullable: true
                            type: string
                          env:
                            description: The variable in which the server finds it.
                            maxLength: 128
                            nullable: true
                            pattern: ^[A-Za-z_][A-Za-z0-9_.-]*$
                            type: string
                          file:
                            description: The file in which the server finds it.
                            maxLength: 256
                            nullable: true
                            type: string
                            x-kubernetes-validations:
                            - message: must be an absolute path of letters, digits and -._+@
                              rule: self.matches('^(/[.]?[-A-Za-z0-9_+@][-A-Za-z0-9._+@]*)+/?$')
                            - message: must not be in /proc, /dev, /tmp, /home/germline or /.germline
                              rule: "!self.matches('^/(proc|dev|tmp|home/germline|[.]germline[^/]*)(/|$)')"
                          hosts:
                            description: >-
                              The hosts, among the sink's endpoints, that get the secret. All of them if this
                              is not set.
                            items:
                              maxLength: 253
                              type: string
                            maxItems: 32
                            minItems: 1
                            nullable: true
                            type: array
                          inject:
                            description: >-
                              The only place in a request where the placeholder is swapped for the secret. A
                              request with anything else there is refused. The `Authorization` header if this
                              is not set.
                            nullable: true
                            properties:
                              form:
                                description: A field of an `application/x-www-form-urlencoded` body, such as `client_secret`.
                                maxLength: 64
                                nullable: true
                                pattern: ^[A-Za-z0-9_.-]+$
                                type: string
                              header:
                                description: >-
                                  A request header. It may hold the placeholder after a scheme such as `Bearer`,
                                  or inside `Basic`.
                                maxLength: 64
                                nullable: true
                                pattern: ^[A-Za-z0-9_-]+$
                                type: string
                                x-kubernetes-validations:
                                - message: this header controls the connection and cannot carry a credential
                                  rule: "!(self.lowerAscii() in ['host', 'connection', 'content-length', 'transfer-encoding', 'te', 'upgrade', 'keep-alive', 'trailer', 'expect', 'accept-encoding', 'proxy-authorization', 'proxy-connection'])"
                              query:
                                description: A parameter of the URL's query.
                                maxLength: 64
                                nullable: true
                                pattern: ^[A-Za-z0-9_.-]+$
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: inject takes only one of header, query and form
                              rule: "[has(self.header), has(self.query), has(self.form)].filter(set, set).size() <= 1"
                          placeholderPrefix:
                            description: Text that the placeholder starts with, for servers that check a token's form.
                            maxLength: 32
                            pattern: ^[A-Za-z0-9_.-]*$
                            type: string
                          secretKeyRef:
                            description: >-
                              A key of a Secret in the server's namespace. White space around its value is
                              ignored, except in a `Plain` file.
                            properties:
                              key:
                                description: The key in it.
                                maxLength: 253
                                pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                                type: string
                              name:
                                description: The object's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                        x-kubernetes-validations:
                        - message: a credential needs exactly one of env and file
                          rule: has(self.env) != has(self.file)
                        - message: >-
                            a Plain credential is in the server's hands, so hosts and inject cannot limit
                            it; remove them
                          rule: "!has(self.delivery) || self.delivery != 'Plain' || (!has(self.hosts) && !has(self.inject))"
                      maxItems: 8
                      type: array
                    endpoints:
                      default: []
                      description: The URLs that the sink's copies may request.
                      items:
                        properties:
                          caBundle:
                            description: >-
                              The CAs that sign this endpoint's certificate, in PEM. They replace the public
                              CAs, except for hosts from an argument or a redirect, where they add to them.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: A key of a ConfigMap in the server's namespace.
                                properties:
                                  key:
                                    description: The key in it.
                                    maxLength: 253
                                    pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                                    type: string
                                  name:
                                    description: The object's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - configMapKeyRef
                            type: object
                          cidrs:
                            description: Where hosts that the spec does not name may be, besides at public addresses.
                            items:
                              maxLength: 64
                              pattern: ^[0-9a-fA-F.:]+/[0-9]{1,3}$
                              type: string
                            maxItems: 16
                            type: array
                          fromArgument:
                            description: >-
                              The argument that holds a URL, or a list of up to 16. The call may reach their
                              hosts, at any path.
                            maxLength: 100
                            minLength: 1
                            nullable: true
                            type: string
                          methods:
                            description: The HTTP methods that are allowed. All of them if this is not set.
                            items:
                              maxLength: 20
                              pattern: ^[A-Za-z-]+$
                              type: string
                            maxItems: 16
                            minItems: 1
                            nullable: true
                            type: array
                          redirects:
                            description: >-
                              With `Follow`, Germline follows a redirect to a host outside the sink, with no
                              credentials. `Refuse` if this is not set.
                            enum:
                            - Follow
                            - Refuse
                            nullable: true
                            type: string
                          url:
                            description: >-
                              An `https://` or `http://` URL, which also admits WebSockets, or
                              `tcp://HOST:PORT`. A path is a prefix of whole segments. The host may be a DNS name, `*.NAME`,
                              an address, or a Service as `NAME`, `NAME.NAMESPACE` or `NAME.NAMESPACE.svc`.
                            maxLength: 320
                            nullable: true
                            type: string
                            x-kubernetes-validations:
                            - message: an endpoint's url must start with https://, http:// or tcp:// and a host
                              rule: self.matches('^(?i)(https?|wss?|tcp)://[^/:]')
                            - message: an endpoint's url must not hold a user name or password; use credentials
                              rule: "!self.matches('^[^/]*//[^/]*@')"
                            - message: an endpoint's url must not have a query or a fragment
                              rule: "!self.matches('[?#]')"
                            - message: a wildcard can only start the host, as *.NAME; a path is already a prefix
                              rule: self.matches('^[^*/]*(//[*][.])?[^*]*$')
                        type: object
                        x-kubernetes-validations:
                        - message: an endpoint needs exactly one of url and fromArgument
                          rule: has(self.url) != has(self.fromArgument)
                        - message: "cidrs applies only with fromArgument, a wildcard or redirects: Follow; a named host may have any address"
                          rule: "!has(self.cidrs) || has(self.fromArgument) || (has(self.url) && self.url.contains('*')) || (has(self.redirects) && self.redirects == 'Follow')"
                      maxItems: 32
                      type: array
                    excludeTools:
                      description: Tools whose calls it does not serve, even if `tools` matches them.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 512
                      type: array
                    maxConcurrent:
                      description: "How many calls the sink serves at once, over all replicas. If this is not set: 1 with a writable volume, and otherwise as many as the pools allow."
                      format: int32
                      maximum: 256.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    name:
                      description: The sink's name in labels, metrics and results.
                      maxLength: 40
                      type: string
                      x-kubernetes-validations:
                      - message: a sink's name must be lower-case letters, digits and '-'
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    oneWay:
                      description: >-
                        The server does not need its replies, as with telemetry. Other copies get an
                        empty success from it.
                      type: boolean
                    prompts:
                      description: The prompts whose calls it serves, as patterns. None if this is not set.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 512
                      nullable: true
                      type: array
                    receives:
                      description: "What the sink may learn besides its own replies: `all`, `arguments`, `arguments/NAME`, `files/NAME` or `sinks/NAME`. It may be empty. Only `all` includes the caller's `input`."
                      items:
                        maxLength: 128
                        type: string
                      maxItems: 64
                      type: array
                      x-kubernetes-validations:
                      - message: >-
                          each entry of receives must be all, arguments, arguments/NAME, files/NAME or
                          sinks/NAME
                        rule: self.all(r, r.matches('^(all|input|arguments|(arguments|files|sinks)/.+)$'))
                      - message: >-
                          an answer can repeat what the question held, so a sink may receive input only
                          with all
                        rule: "!('input' in self) || 'all' in self"
                    resources:
                      description: >-
                        The resources whose reads it serves, as patterns for the URIs and templates
                        that the server lists. `*` also covers URIs that it does not list. None if this is
                        not set.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 512
                      nullable: true
                      type: array
                    tools:
                      description: >-
                        The tools whose calls the sink serves; `*` and `?` are wildcards. All of them
                        if this is not set.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 512
                      nullable: true
                      type: array
                    volumes:
                      description: Folders that last between calls, and that all callers share.
                      items:
                        properties:
                          mountPath:
                            description: >-
                              The folder in which the sink's copies find it. For the germline and other
                              copies the folder is empty.
                            maxLength: 256
                            type: string
                            x-kubernetes-validations:
                            - message: must be an absolute path of letters, digits and -._+@
                              rule: self.matches('^(/[.]?[-A-Za-z0-9_+@][-A-Za-z0-9._+@]*)+/?$')
                            - message: must not be in /proc, /dev, /tmp, /home/germline or /.germline
                              rule: "!self.matches('^/(proc|dev|tmp|home/germline|[.]germline[^/]*)(/|$)')"
                          persistentVolumeClaim:
                            description: >-
                              A claim in the server's namespace. If it is writable, no other sink or file of
                              the spec may use it.
                            properties:
                              claimName:
                                description: Its name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - claimName
                            type: object
                          readOnly:
                            description: Copies cannot write to it.
                            type: boolean
                          subPath:
                            description: A folder of the claim, in place of its root.
                            maxLength: 256
                            nullable: true
                            type: string
                            x-kubernetes-validations:
                            - message: subPath must be a relative path without '..'
                              rule: "!self.matches('^/|(^|/)[.][.](/|$)')"
                        required:
                        - mountPath
                        - persistentVolumeClaim
                        type: object
                      maxItems: 6
                      type: array
                  required:
                  - name
                  - receives
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      a sink that can write and receives no argument could get writes made with
                      stand-ins; add the arguments to receives, limit its methods to GET and HEAD, or set
                      oneWay or allowStandIns
                    rule: >-
                      self.receives.exists(r, r == 'all' || r.startsWith('arguments')) ||
                      self.?oneWay.orValue(false) || self.?allowStandIns.orValue(false) || self.endpoints.all(e,
                      has(e.methods) && e.methods.all(m, m.upperAscii() in ['GET', 'HEAD']))
                  - message: >-
                      a sink must receive the argument of its fromArgument; add arguments/NAME to
                      receives
                    rule: "'all' in self.receives || 'arguments' in self.receives || self.endpoints.all(e, !has(e.fromArgument) || ('arguments/' + e.fromArgument) in self.receives)"
                  - message: >-
                      a host from an argument never gets a credential; add an endpoint with a url, or
                      remove the credentials
                    rule: "!has(self.credentials) || self.credentials.all(c, has(c.delivery) && c.delivery == 'Plain') || self.endpoints.exists(e, has(e.url))"
                  - message: a sink's credentials must not have a duplicate env
                    rule: "!has(self.credentials) || self.credentials.all(c, !has(c.env) || self.credentials.exists_one(d, has(d.env) && d.env == c.env))"
                  - message: a sink needs endpoints or volumes
                    rule: size(self.endpoints) > 0 || (has(self.volumes) && size(self.volumes) > 0)
                  - message: "a sink with a volume or a Plain credential cannot be replayed, so its copy must answer; give it receives: [all]"
                    rule: "'all' in self.receives || 'arguments' in self.receives || (!has(self.volumes) && (!has(self.credentials) || self.credentials.all(c, !has(c.delivery) || c.delivery != 'Plain')))"
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: >-
                    replies can echo, so a sink that receives sinks/NAME must receive all that NAME
                    does; add that to its receives
                  rule: >-
                    self.all(s, 'all' in s.receives || self.all(x, x.name == s.name || !(('sinks/'
                    + x.name) in s.receives) || x.receives.all(r, r in s.receives || r == 'sinks/' +
                    s.name || (r.startsWith('arguments/') && 'arguments' in s.receives))))
                - message: a oneWay sink is no source; remove it from receives, or unset oneWay
                  rule: >-
                    self.all(s, self.all(x, x.name == s.name || !x.?oneWay.orValue(false) ||
                    !(('sinks/' + x.name) in s.receives)))
                - message: receives names a sink that the spec does not declare
                  rule: >-
                    self.all(s, s.receives.all(r, !r.startsWith('sinks/') || self.exists(x, r ==
                    'sinks/' + x.name)))
                - message: >-
                    the endpoints of sinks that serve the same tools must not overlap; merge the
                    sinks, or give them different tools, paths or methods
                  rule: >-
                    self.all(s, has(s.tools) || has(s.excludeTools) || self.all(x, x.name == s.name
                    || has(x.tools) || has(x.excludeTools) || s.endpoints.all(e, !has(e.url) ||
                    has(e.methods) || x.endpoints.all(f, !has(f.url) || f.url != e.url))))
              startup:
                default: {}
                description: How the germline starts.
                properties:
                  calls:
                    description: >-
                      Public calls that warm the server up before its checkpoint, with no data. The
                      requests that they make before they answer fail unsent; one that a copy puts off
                      until it has a real call is sent. They are made many times, and what they change
                      in memory or in scratch is in every copy. Copies that are made by `Restart` get
                      none.
                    items:
                      properties:
                        arguments:
                          additionalProperties: true
                          description: Its arguments.
                          type: object
                        tool:
                          description: The tool's name.
                          maxLength: 256
                          minLength: 1
                          type: string
                      required:
                      - tool
                      type: object
                    maxItems: 16
                    type: array
                  endpoints:
                    description: >-
                      What the germline may reach while it starts, such as the package registry of
                      `npx` or `uvx`. They are closed before the checkpoint, and no copy reaches them.
                    items:
                      properties:
                        caBundle:
                          description: >-
                            The CAs that sign this endpoint's certificate, in PEM. They replace the public
                            CAs, except for hosts from an argument or a redirect, where they add to them.
                          nullable: true
                          properties:
                            configMapKeyRef:
                              description: A key of a ConfigMap in the server's namespace.
                              properties:
                                key:
                                  description: The key in it.
                                  maxLength: 253
                                  pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                                  type: string
                                name:
                                  description: The object's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          required:
                          - configMapKeyRef
                          type: object
                        cidrs:
                          description: Where hosts that the spec does not name may be, besides at public addresses.
                          items:
                            maxLength: 64
                            pattern: ^[0-9a-fA-F.:]+/[0-9]{1,3}$
                            type: string
                          maxItems: 16
                          type: array
                        fromArgument:
                          description: >-
                            The argument that holds a URL, or a list of up to 16. The call may reach their
                            hosts, at any path.
                          maxLength: 100
                          minLength: 1
                          nullable: true
                          type: string
                        methods:
                          description: The HTTP methods that are allowed. All of them if this is not set.
                          items:
                            maxLength: 20
                            pattern: ^[A-Za-z-]+$
                            type: string
                          maxItems: 16
                          minItems: 1
                          nullable: true
                          type: array
                        redirects:
                          description: >-
                            With `Follow`, Germline follows a redirect to a host outside the sink, with no
                            credentials. `Refuse` if this is not set.
                          enum:
                          - Follow
                          - Refuse
                          nullable: true
                          type: string
                        url:
                          description: >-
                            An `https://` or `http://` URL, which also admits WebSockets, or
                            `tcp://HOST:PORT`. A path is a prefix of whole segments. The host may be a DNS name, `*.NAME`,
                            an address, or a Service as `NAME`, `NAME.NAMESPACE` or `NAME.NAMESPACE.svc`.
                          maxLength: 320
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: an endpoint's url must start with https://, http:// or tcp:// and a host
                            rule: self.matches('^(?i)(https?|wss?|tcp)://[^/:]')
                          - message: an endpoint's url must not hold a user name or password; use credentials
                            rule: "!self.matches('^[^/]*//[^/]*@')"
                          - message: an endpoint's url must not have a query or a fragment
                            rule: "!self.matches('[?#]')"
                          - message: a wildcard can only start the host, as *.NAME; a path is already a prefix
                            rule: self.matches('^[^*/]*(//[*][.])?[^*]*$')
                      type: object
                      x-kubernetes-validations:
                      - message: an endpoint needs exactly one of url and fromArgument
                        rule: has(self.url) != has(self.fromArgument)
                      - message: "cidrs applies only with fromArgument, a wildcard or redirects: Follow; a named host may have any address"
                        rule: "!has(self.cidrs) || has(self.fromArgument) || (has(self.url) && self.url.contains('*')) || (has(self.redirects) && self.redirects == 'Follow')"
                    maxItems: 16
                    type: array
                    x-kubernetes-validations:
                    - message: a germline has no arguments, so its endpoints need a url
                      rule: self.all(e, has(e.url))
                  sink:
                    description: >-
                      The sink that the server needs in order to start. It must be the only one, and
                      receive `all`. Copies are then made by `Restart`.
                    maxLength: 40
                    nullable: true
                    type: string
                  timeout:
                    description: "How long the server may take to start and list its tools. If this is not set: `60s`, or `5m` with `endpoints`."
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration with a unit, such as 30s or 5m, from 100ms to 24h
                      rule: >-
                        self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                        duration('100ms') && duration(self) <= duration('24h')
                type: object
                x-kubernetes-validations:
                - message: a server that needs its sink starts afresh in each copy; remove startup.calls
                  rule: "!has(self.sink) || !has(self.calls)"
              timeout:
                default: 60s
                description: >-
                  How long a copy may take over a call, such as `30s` or `5m`. Time in the queue,
                  or waiting for the caller's input, does not count.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration with a unit, such as 30s or 5m, from 100ms to 24h
                  rule: >-
                    self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('100ms') && duration(self) <= duration('24h')
              tolerations:
                description: As in a pod.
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
                type: array
              tools:
                description: >-
                  The tools that callers may list and call; `*` and `?` are wildcards. All of
                  them if this is not set.
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 512
                nullable: true
                type: array
              transport:
                description: How the server speaks MCP. On stdin and stdout if this is not set.
                nullable: true
                properties:
                  http:
                    description: The server speaks Streamable HTTP, and not on stdin and stdout.
                    nullable: true
                    properties:
                      path:
                        default: /mcp
                        description: The path of its MCP endpoint.
                        maxLength: 256
                        pattern: ^/[-A-Za-z0-9._~/%?=&]*$
                        type: string
                      port:
                        description: The port on which it listens, at loopback or at every address.
                        format: int32
                        maximum: 65535.0
                        minimum: 1024.0
                        type: integer
                    required:
                    - port
                    type: object
                type: object
              witness:
                description: Whether to look for proof of a leak after a divergence.
                nullable: true
                properties:
                  interval:
                    default: 10m
                    description: The least time between two searches on a node.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration with a unit, such as 30s or 5m, from 100ms to 24h
                      rule: >-
                        self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                        duration('100ms') && duration(self) <= duration('24h')
                  search:
                    default: false
                    description: >-
                      Replays a call that diverged, in copies that reach no sink. A proof sets the
                      condition `LeakProven`.
                    type: boolean
                type: object
              workingDir:
                description: Replaces the image's working folder.
                maxLength: 4096
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: workingDir must be an absolute path
                  rule: self.startsWith('/')
            required:
            - image
            type: object
            x-kubernetes-validations:
            - message: a credential's env must not also be set in spec.env
              rule: "!has(self.env) || !has(self.sinks) || self.sinks.all(s, !has(s.credentials) || s.credentials.all(c, !has(c.env) || self.env.all(e, e.name != c.env)))"
            - message: receives names a file that the spec does not declare
              rule: "!has(self.sinks) || self.sinks.all(s, s.receives.all(r, !r.startsWith('files/') || (has(self.files) && self.files.exists(f, r == 'files/' + f.name))))"
            - message: two sinks' credentials must not have the same env
              rule: "!has(self.sinks) || self.sinks.all(s, !has(s.credentials) || self.sinks.all(x, x.name == s.name || !has(x.credentials) || s.credentials.all(c, !has(c.env) || x.credentials.all(d, !has(d.env) || c.env != d.env))))"
            - message: >-
                a writable claim must not be used by another sink or a file, which would read
                what its sink receives
              rule: "!has(self.sinks) || self.sinks.all(s, !has(s.volumes) || s.volumes.all(v, (has(v.readOnly) && v.readOnly) || (self.sinks.all(x, x.name == s.name || !has(x.volumes) || x.volumes.all(w, w.persistentVolumeClaim.claimName != v.persistentVolumeClaim.claimName)) && (!has(self.files) || self.files.all(f, !has(f.persistentVolumeClaim) || f.persistentVolumeClaim.claimName != v.persistentVolumeClaim.claimName)))))"
            - message: "startup.sink must name the only sink, which must have receives: [all] and serve every tool"
              rule: "!has(self.startup) || !has(self.startup.sink) || (has(self.sinks) && size(self.sinks) == 1 && self.sinks.all(s, s.name == self.startup.sink && 'all' in s.receives && !has(s.tools) && !has(s.excludeTools)))"
            - message: "isolation: Caller allows one sink, with receives: [all], every tool and no fromArgument"
              rule: "!has(self.isolation) || self.isolation != 'Caller' || !has(self.sinks) || (size(self.sinks) <= 1 && self.sinks.all(s, 'all' in s.receives && !has(s.tools) && !has(s.excludeTools) && s.endpoints.all(e, has(e.url))))"
            - message: "idleTimeout applies only with isolation: Caller"
              rule: "!has(self.idleTimeout) || (has(self.isolation) && self.isolation == 'Caller')"
            - message: startup.sink and Plain credentials need a fresh start; remove copyMethod
              rule: "!has(self.copyMethod) || !(self.copyMethod in ['Fork', 'Restore']) || ((!has(self.startup) || !has(self.startup.sink)) && (!has(self.sinks) || self.sinks.all(s, !has(s.credentials) || s.credentials.all(c, !has(c.delivery) || c.delivery != 'Plain'))))"
            - message: "copyMethod: Fork needs isolation: Process"
              rule: "!has(self.copyMethod) || self.copyMethod != 'Fork' || (has(self.isolation) && self.isolation == 'Process')"
            - message: >-
                with startup.sink the catalog can hold data, so it has no digest to pin; remove
                catalogDigest
              rule: "!has(self.catalogDigest) || !has(self.startup) || !has(self.startup.sink)"
          status:
            description: What the controller last saw.
            nullable: true
            properties:
              catalogDigest:
                description: A digest of the tools, prompts, resources and instructions that the server gave.
                nullable: true
                type: string
              checkpointDigest:
                description: A digest of the first germline's checkpoint.
                nullable: true
                type: string
              conditions:
                description: "`Ready`, `Reconciling`, `Stalled` and `Degraded`; and `LeakProven` once a search has found a witness."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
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
              copyMethod:
                description: "How copies are made: `Fork` of a frozen process, `Restore` from a checkpoint, or `Restart` if those of any sink are fresh starts."
                nullable: true
                type: string
              copyMethodReason:
                description: Why that method is used.
                nullable: true
                type: string
              imageID:
                description: The image that the germline and its copies run.
                nullable: true
                type: string
              images:
                description: >-
                  What the image of the present spec was resolved to, and that of an earlier one
                  that still runs.
                items:
                  properties:
                    image:
                      description: What that spec's pods run.
                      type: string
                    signers:
                      description: The digests of the keys whose signatures of it have been verified.
                      items:
                        type: string
                      type: array
                    spec:
                      description: A digest of the spec. Unlike `revision`, it outlasts an upgrade of Germline.
                      type: string
                  required:
                  - image
                  - spec
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              policyDigest:
                description: A digest of the policy under which it serves, as receipts name it.
                nullable: true
                type: string
              pools:
                description: The pools, summed over the germlines. The counts are up to a second old.
                items:
                  properties:
                    busy:
                      description: Copies that serve a call, or are kept for a caller.
                      format: int32
                      minimum: 0.0
                      type: integer
                    queued:
                      description: Calls that wait for a copy.
                      format: int32
                      minimum: 0.0
                      type: integer
                    ready:
                      description: Copies that wait for a call.
                      format: int32
                      minimum: 0.0
                      type: integer
                    sink:
                      description: The pool's sink. It is not set for copies with no sink.
                      nullable: true
                      type: string
                  required:
                  - busy
                  - queued
                  - ready
                  type: object
                type: array
              readyCopies:
                description: How many copies are ready in all pools.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              replicas:
                description: How many germlines serve calls.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              revision:
                description: >-
                  The revision of the spec that serves calls. The fields that describe a germline
                  describe this one.
                nullable: true
                type: string
              selector:
                description: The label selector of the germlines' pods.
                nullable: true
                type: string
              tools:
                description: How many tools callers can use.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              url:
                description: "Where MCP clients reach the server: at the chart's `gateway.externalURL`, or else in the cluster."
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: GermlineTool
        type: object
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z0-9-]{1,63}$')
          message: the name must be at most 63 lower-case letters, digits and '-'
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
