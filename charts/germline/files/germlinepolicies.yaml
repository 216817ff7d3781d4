apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: germlinepolicies.germline.dev
spec:
  group: germline.dev
  names:
    kind: GermlinePolicy
    plural: germlinepolicies
    shortNames:
    - gp
    singular: germlinepolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A ceiling for the GermlineTools of some namespaces. It can only deny, and a
          server is held to every one that selects it.
        properties:
          spec:
            description: A field that is not set limits nothing, and an empty list allows nothing.
            properties:
              cidrs:
                description: The only addresses that servers may reach, by whatever name.
                items:
                  maxLength: 64
                  pattern: ^[0-9a-fA-F.:]+/[0-9]{1,3}$
                  type: string
                maxItems: 256
                nullable: true
                type: array
              deliveries:
                description: >-
                  The values of a credential's `delivery` that they may have. `[Placeholder]`
                  forbids `Plain`.
                items:
                  enum:
                  - Placeholder
                  - Plain
                  type: string
                maxItems: 2
                nullable: true
                type: array
              excludeCIDRs:
                description: Addresses that they may not reach, even within `cidrs`.
                items:
                  maxLength: 64
                  pattern: ^[0-9a-fA-F.:]+/[0-9]{1,3}$
                  type: string
                maxItems: 256
                type: array
              hosts:
                description: "The hosts that endpoints may name, also in `startup`: a name, `*.NAME`, or an address. Only `*` allows `fromArgument` and `redirects: Follow`."
                items:
                  maxLength: 255
                  pattern: ^(\*|(\*\.)?[^*/ ]+)$
                  type: string
                maxItems: 1024
                nullable: true
                type: array
              images:
                description: >-
                  The images that servers may have, as `HOST/PATH`, with `:TAG` or `@DIGEST` to
                  allow only that. `*` and `?` are wildcards within the host, the path or the tag.
                items:
                  maxLength: 512
                  pattern: ^[-A-Za-z0-9._:/@*?\[\]]+$
                  type: string
                maxItems: 256
                nullable: true
                type: array
              isolations:
                description: The values of `isolation` that servers may have.
                items:
                  enum:
                  - Pod
                  - Process
                  - Caller
                  type: string
                maxItems: 3
                nullable: true
                type: array
              namespaceSelector:
                description: It applies only to those of them with these labels.
                nullable: true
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
                  The namespaces that it applies to; `*` and `?` are wildcards. All of them if
                  this is not set.
                items:
                  maxLength: 63
                  pattern: ^[-a-z0-9*?]+$
                  type: string
                maxItems: 256
                minItems: 1
                nullable: true
                type: array
              pool:
                description: The largest pools. A server that asks for more gets these.
                nullable: true
                properties:
                  max:
                    description: The largest `pool.max`.
                    format: int32
                    maximum: 256.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  warm:
                    description: The largest `pool.warm`.
                    format: int32
                    maximum: 256.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              replicas:
                description: The most `replicas`. A server that asks for more gets this many.
                format: int32
                maximum: 64.0
                minimum: 1.0
                nullable: true
                type: integer
              signers:
                description: A server's image must have a cosign signature by one of these.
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
                nullable: true
                type: array
            type: object
        required:
        - spec
        title: GermlinePolicy
        type: object
    served: true
    storage: true
