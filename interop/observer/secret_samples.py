"""Prints, as JSON, bodies in which oslo.utils hides the secret that is given as the argument."""

import json
import sys

from oslo_utils import strutils

_FORMS = (
    "run KEY=SECRET now",
    "KEY2 = 'SECRET'",
    'KEY="SECRET"',
    "set KEY 'SECRET'",
    "run --KEY SECRET now",
    "run KEY --value SECRET now",
    "<KEY>SECRET</KEY>",
    "{'old_KEY': u'SECRET'}",
    "['node.KEY', '-v', 'SECRET']",
)


def samples(secret: str) -> list[str]:
    bodies = []
    for key in strutils._SANITIZE_KEYS:
        texts = [form.replace("SECRET", secret).replace("KEY", key.upper()) for form in _FORMS]
        assert not any(secret in strutils.mask_password(text) for text in texts)
        arguments = {f"my_{key}_here": [secret], "nested": {key: secret, "texts": texts}}
        assert secret not in json.dumps(strutils.mask_dict_password(arguments))
        envelope = {"oslo.version": "2.0", "oslo.message": json.dumps({"args": arguments})}
        bodies += [*texts, json.dumps(envelope)]
    return bodies


if __name__ == "__main__":
    print(json.dumps(samples(sys.argv[1])))
