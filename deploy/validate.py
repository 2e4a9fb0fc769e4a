"""Validate manifests against the schemas of Kubernetes and KEDA, refusing unknown fields.

Needs kubernetes-validate from PyPI. deploy/check runs it as:

    kustomize build deploy/kubernetes | python3 deploy/validate.py KEDA_SOURCE_FOLDER
"""

import re
import sys
from pathlib import Path
from typing import Any

import jsonschema
import kubernetes_validate
import yaml

KUBERNETES = "1.34"
SCALERS = {"nats-jetstream": "nats_jetstream_scaler.go", "cpu": "cpu_memory_scaler.go"}


def close(schema: Any) -> None:
    """Make unknown fields errors, as kubectl does."""
    if isinstance(schema, dict):
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)
        for child in schema.values():
            close(child)


def validate_scaled_object(manifest: dict[str, Any], keda: Path) -> None:
    definition = yaml.safe_load((keda / "config/crd/bases/keda.sh_scaledobjects.yaml").read_text())
    schemas = {f"keda.sh/{v['name']}": v["schema"]["openAPIV3Schema"] for v in definition["spec"]["versions"]}
    close(schemas)
    jsonschema.validate(manifest, schemas[manifest["apiVersion"]])
    # The schema lets a trigger have any settings. The scaler's struct tags say which it reads.
    for trigger in manifest["spec"]["triggers"]:
        tags = dict(re.findall(r'keda:"name=(\w+)(.*)"', (keda / "pkg/scalers" / SCALERS[trigger["type"]]).read_text()))
        required = {name for name, tag in tags.items() if "optional" not in tag and "default=" not in tag}
        if not required <= set(trigger["metadata"]) <= set(tags):
            sys.exit(f"the trigger {trigger} must have {sorted(required)}, and may have only {sorted(tags)}")


def main() -> None:
    manifests = list(yaml.safe_load_all(sys.stdin))
    if not manifests:
        sys.exit("there are no manifests on standard input")
    for manifest in manifests:
        if manifest["kind"] == "ScaledObject":
            validate_scaled_object(manifest, Path(sys.argv[1]))
        else:
            kubernetes_validate.validate(manifest, KUBERNETES, strict=True)
    print(f"{len(manifests)} manifests are valid")


if __name__ == "__main__":
    main()
