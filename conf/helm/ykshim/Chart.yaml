apiVersion: v2
name: ykshim
description: A YuniKorn-style Kubernetes batch scheduler with DRA GPU claims
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
