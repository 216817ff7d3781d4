{{- /* A template, and not in the chart's crds/ folder, because Helm never upgrades what is there. */ -}}
{{- $crd := .Files.Get "files/germlinetools.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- toYaml $crd }}
