apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - chart/crds/clusterproviders.yaml
  - chart/crds/clusterwatchrules.yaml
  - chart/crds/commitrequests.yaml
  - chart/crds/gitproviders.yaml
  - chart/crds/gittargets.yaml
  - chart/crds/watchrules.yaml
  - manifests/namespace.yaml
  - manifests/operator.yaml
