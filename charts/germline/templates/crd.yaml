{{- /* A template, and not in the chart's crds/ folder, because Helm never upgrades what is there. */ -}}
{{- range list "germlinetools" "germlinepolicies" }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" .) | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
