{{- if .Values.crd.install }}
{{ .Files.Get "files/pipelines.yaml" }}
{{- end }}
