"""The retained messages from which Home Assistant's MQTT discovery makes a device and its entities."""

import hashlib
import json
from typing import Any, NamedTuple

from fewclip.serve.broker import Broker

PREFIX = "homeassistant"


class _Entity(NamedTuple):
    component: str
    name: str
    template: str  # a line with an `error` has no figures; "None" makes the entity's state unknown
    further: dict[str, str]


_MEASURED = {"state_class": "measurement"}
#: The entity that each key of an answer gives, with its id. A region gets the first that it has.
_ENTITIES = {
    "verdict": _Entity(
        "binary_sensor",
        "Failed",
        "'OFF' if value_json.verdict == 'pass' else 'ON'",
        {"device_class": "problem"},
    ),
    "label": _Entity(
        "sensor",
        "Label",
        "'None' if value_json.get('unknown', true) else value_json.label[:255]",
        {"icon": "mdi:tag"},
    ),
    "confidence": _Entity(
        "sensor",
        "Confidence",
        "(100 * value_json.confidence) | round(1) if 'confidence' in value_json else 'None'",
        {"unit_of_measurement": "%", **_MEASURED},
    ),
    "unknown": _Entity("binary_sensor", "Unknown", "'ON' if value_json.get('unknown') else 'OFF'", {}),
    "score": _Entity("sensor", "Score", "value_json.get('score')", _MEASURED),
    "defect": _Entity("sensor", "Defect", "(value_json.get('defect') or 'None')[:255]", {}),
}
_TOTAL = _Entity(
    "sensor", "", "value_json.counts.values() | sum if 'counts' in value_json else 'None'", _MEASURED
)


def _digest(text: str) -> str:
    """Home Assistant's ids take few characters, and no two texts may share one."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def discovery(broker: Broker, answer: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For answers like this one: each entity's configuration, by the topic that it goes to."""
    regions = answer.get("regions") or {}
    own = [key for key in _ENTITIES if key in answer and ("verdict" in answer or not regions)]
    entities = {_ENTITIES[key].name.lower(): (broker.topic, _ENTITIES[key]) for key in own}
    for label in answer.get("counts") or {}:
        template = f"value_json.get('counts', {{}}).get({json.dumps(label, ensure_ascii=False)})"
        entities[f"count_{_digest(label)}"] = (
            broker.topic,
            _Entity("sensor", f"{label} count", template, _MEASURED),
        )
    for name, region in regions.items():
        entity = next((_ENTITIES[key] for key in ("verdict", "label") if key in region), _TOTAL)
        entities[f"region_{_digest(name)}"] = broker.below("regions", name), entity._replace(name=name)
    device_id = f"fewclip_{_digest(broker.topic)}"
    name = broker.topic.removeprefix("fewclip/").replace("/", " ")
    return {
        f"{PREFIX}/{entity.component}/{device_id}/{key}/config": {
            "name": entity.name,
            "unique_id": f"{device_id}_{key}",
            "state_topic": topic,
            "value_template": f"{{{{ {entity.template} }}}}",
            **entity.further,
            "availability_topic": broker.availability,
            "device": {"identifiers": [device_id], "name": name, "manufacturer": "fewclip"},
            "origin": {"name": "fewclip"},
        }
        for key, (topic, entity) in entities.items()
    }
