"""Definitions of the operators' resources, cut down to the fields that the chart uses.

They are not the operators' own. They catch a misspelt, misplaced or mistyped field.
"""

_SELECTOR = {"matchLabels": dict}
_RULE = {"record": str, "alert": str, "expr": str, "for": str, "labels": dict, "annotations": dict}
_RELABELING = {"targetLabel": str, "replacement": str}
_SCALE_DOWN = {
    "stabilizationWindowSeconds": int,
    "policies": [{"type": str, "value": int, "periodSeconds": int}],
}
_SPECS = {
    "monitoring.coreos.com/v1/PodMonitor": {
        "selector": _SELECTOR,
        "podMetricsEndpoints": [
            {"port": str, "path": str, "interval": str, "relabelings": [_RELABELING]}
        ],
    },
    "monitoring.coreos.com/v1/PrometheusRule": {"groups": [{"name": str, "rules": [_RULE]}]},
    "keda.sh/v1alpha1/ScaledObject": {
        "scaleTargetRef": {"name": str},
        "minReplicaCount": int,
        "maxReplicaCount": int,
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": {"scaleDown": _SCALE_DOWN}}},
        "triggers": [{"type": str, "metadata": dict, "authenticationRef": {"name": str}}],
    },
    "keda.sh/v1alpha1/TriggerAuthentication": {
        "secretTargetRef": [{"parameter": str, "name": str, "key": str}]
    },
}


def definitions():
    for name, spec in _SPECS.items():
        group, version, kind = name.split("/")
        schema = {"openAPIV3Schema": _schema({"spec": spec})}
        yield {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{kind.lower()}s.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            },
        }


def _schema(shape):
    if isinstance(shape, list):
        return {"type": "array", "items": _schema(shape[0])}
    if isinstance(shape, dict):
        return {"type": "object", "properties": {key: _schema(it) for key, it in shape.items()}}
    if shape is dict:
        return {"type": "object", "additionalProperties": _schema(str)}
    return {"type": {str: "string", int: "integer"}[shape]}
