apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addresspools.network.example
spec:
  group: network.example
  scope: Cluster
  names: {kind: AddressPool, plural: addresspools}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                addresses: {type: string}
            status:
              type: object
              properties:
                phase: {type: string}
