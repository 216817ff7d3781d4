# How the command line calls as the person in its kubeconfig. It makes up a token, and creates a GermlineLogin that is
# named after the token's SHA-256. The gateway then takes that token for the login's user.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: germlinelogins.germline.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: germline.dev
  names: {kind: GermlineLogin, plural: germlinelogins, singular: germlinelogin}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: User, type: string, jsonPath: .spec.user.username}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A person's login at the gateway, for 10 minutes. Its name is the SHA-256 of its token, in hex.
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, pattern: "^[0-9a-f]{64}$"}
            spec:
              type: object
              required: [user]
              properties:
                user:
                  description: Whoever creates the login, exactly as `kubectl auth whoami` shows them.
                  type: object
                  required: [username]
                  properties:
                    username: {type: string}
                    uid: {type: string}
                    groups: {type: array, items: {type: string}}
                    extra: {type: object, additionalProperties: {type: array, items: {type: string}}}
---
# This is what makes a login a proof. The gateway accepts none that is older than this policy or its binding.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: germline-logins
  labels:
    {{- include "germline.labels" (list . "admission") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [germline.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [germlinelogins]}
  validations:
    - expression: >-
        oldObject != null || (
          object.spec.user.username == request.userInfo.username &&
          object.spec.user.?uid.orValue('') == request.userInfo.?uid.orValue('') &&
          sets.equivalent(object.spec.user.?groups.orValue([]), request.userInfo.?groups.orValue([])) &&
          object.spec.user.?extra.orValue({}) == request.userInfo.?extra.orValue({}))
      message: spec.user must be you, exactly as `kubectl auth whoami` shows you
      reason: Forbidden
    - expression: oldObject == null || object.spec == oldObject.spec
      message: a login cannot be changed
      reason: Forbidden
    # Every user may create logins, so one must stay small, and nothing may hold up its deletion.
    - expression: >-
        oldObject != null || !(has(object.metadata.labels) || has(object.metadata.annotations) ||
          has(object.metadata.finalizers) || has(object.metadata.ownerReferences))
      message: a login cannot have labels, annotations, finalizers or owners
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: germline-logins
  labels:
    {{- include "germline.labels" (list . "admission") | nindent 4 }}
spec:
  policyName: germline-logins
  validationActions: [Deny]
---
# To log in, and to reach the gateway through the API server. A call still takes `invoke` on its server.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "germline.metadata" (list . "login") | nindent 2 }}
rules:
  - {apiGroups: [germline.dev], resources: [germlinelogins], verbs: [create]}
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["http:germline-gateway:mcp", "https:germline-gateway:mcp"]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "germline.metadata" (list . "login") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: germline-login}
subjects:
  {{- range .Values.rbac.loginGroups }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
  # `helm test` creates this account.
  - {kind: ServiceAccount, name: germline-test, namespace: {{ .Release.Namespace | quote }}}
