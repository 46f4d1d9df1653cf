"""The retained messages from which Home Assistant's MQTT discovery makes a device and its entities."""

import hashlib
import json
from typing import Any, NamedTuple

from fewclip.serve.broker import Broker

PREFIX = "homeassistant"


class _Entity(NamedTuple):
    component: str
    name: str
    template: str  # of `answer`. One with an `error` has no figures; "None" makes the state unknown.
    further: dict[str, str]


_MEASURED = {"state_class": "measurement"}
_FAILED = "'OFF' if answer.get('verdict') == 'pass' else 'ON'"
_LABEL = "'None' if answer.get('unknown', true) else answer.label[:255]"
_PERCENT = "(100 * answer.confidence) | round(1) if 'confidence' in answer else 'None'"
#: The entity that each key of an answer gives, with its id. A region gets the first that it has.
_ENTITIES = {
    "verdict": _Entity("binary_sensor", "Failed", _FAILED, {"device_class": "problem"}),
    "label": _Entity("sensor", "Label", _LABEL, {"icon": "mdi:tag"}),
    "confidence": _Entity("sensor", "Confidence", _PERCENT, {"unit_of_measurement": "%", **_MEASURED}),
    "unknown": _Entity("binary_sensor", "Unknown", "'ON' if answer.get('unknown') else 'OFF'", {}),
    "score": _Entity("sensor", "Score", "answer.get('score')", _MEASURED),
    "defect": _Entity("sensor", "Defect", "(answer.get('defect') or 'None')[:255]", {}),
}
_TOTAL = _Entity("sensor", "", "answer.counts.values() | sum if 'counts' in answer else 'None'", _MEASURED)


def _inside(key: str, name: str, default: str) -> str:
    """In Jinja: one region's answer, or one class's count."""
    return f"value_json.get('{key}', {{}}).get({json.dumps(name, ensure_ascii=False)}, {default})"


def _digest(text: str) -> str:
    """Home Assistant's ids take few characters, and no two texts may share one."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def discovery(broker: Broker, answer: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For answers like this one: each entity's configuration, by the topic that it goes to."""
    regions = answer.get("regions") or {}
    own = [key for key in _ENTITIES if key in answer and ("verdict" in answer or not regions)]
    entities = {_ENTITIES[key].name.lower(): ("value_json", _ENTITIES[key]) for key in own}
    for label in answer.get("counts") or {}:
        entity = _Entity("sensor", f"{label} count", "answer", _MEASURED)
        entities[f"count_{_digest(label)}"] = _inside("counts", label, "'None'"), entity
    for name, region in regions.items():
        entity = next((_ENTITIES[key] for key in ("verdict", "label") if key in region), _TOTAL)
        entities[f"region_{_digest(name)}"] = _inside("regions", name, "{}"), entity._replace(name=name)
    device_id = f"fewclip_{_digest(broker.topic)}"
    name = broker.topic.removeprefix("fewclip/").replace("/", " ")
    return {
        f"{PREFIX}/{entity.component}/{device_id}/{key}/config": {
            "name": entity.name,
            "unique_id": f"{device_id}_{key}",
            "state_topic": broker.topic,
            "value_template": "{% set answer = " + path + " %}{{ " + entity.template + " }}",
            **entity.further,
            "availability_topic": broker.availability,
            "device": {"identifiers": [device_id], "name": name, "manufacturer": "fewclip"},
            "origin": {"name": "fewclip"},
        }
        for key, (path, entity) in entities.items()
    }
