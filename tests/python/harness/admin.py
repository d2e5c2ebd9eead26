"""A client of the admin API, which holds every answer to the API's own description."""

import json
import ssl
from typing import Any
from urllib.parse import quote, urlencode

import jsonschema
import urllib3

from harness.site import Site
from harness.waiting import PATIENCE_S


class Refused(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status} {text}")


class Admin:
    """`admin("listImages", "data", after="a")` calls an operation with its path's variables.
    Keywords make the body if it takes one, and otherwise the query."""

    def __init__(self, url: str, authority: str | None = None) -> None:
        self.url, self.token = url, ""
        trust = ssl.create_default_context(cafile=authority) if authority else None
        self._pool = urllib3.PoolManager(ssl_context=trust, retries=False, timeout=PATIENCE_S)
        self.description = self.fetch("GET", "/api/v1/openapi.json").json()
        self.operations = {
            operation["operationId"]: (method.upper(), path, operation)
            for path, item in self.description["paths"].items()
            for method, operation in item.items()
            if method != "parameters"
        }

    def fetch(
        self, method: str, path: str, body: str | None = None, **headers: str
    ) -> urllib3.BaseHTTPResponse:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return self._pool.request(method, self.url + path, body=body, headers=headers)

    def __call__(self, operation_id: str, /, *names: object, **fields: object) -> Any:  # noqa: ANN401
        method, template, operation = self.operations[operation_id]
        rest = iter(names)
        parts = template.split("/")
        path = "/".join(quote(str(next(rest)), safe="") if "{" in it else it for it in parts)
        if "requestBody" in operation:
            answer = self.fetch(method, path, json.dumps(fields))
        else:
            answer = self.fetch(method, f"{path}?{urlencode(fields)}")
        if answer.status >= 400:
            raise Refused(answer.status, answer.json()["error"])
        content = operation["responses"][str(answer.status)].get("content", {})
        if not (schema := content.get("application/json", {}).get("schema")):
            return answer.data
        jsonschema.validate(answer.json(), schema | {"components": self.description["components"]})
        return answer.json()

    def log_in(self, name: str, password: str) -> "Admin":
        self.token = self("logIn", name=name, password=password)["token"]
        return self

    def metrics(self) -> dict[str, float]:
        """By name and labels, as they are written."""
        lines = self("metrics").decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}


def admin_of(site: Site) -> Admin:
    """Logged in as the user of `shoal dev`."""
    admin = Admin(site.env["SHOAL_DASHBOARD"])
    return admin.log_in(site.env["SHOAL_DASHBOARD_USER"], site.env["SHOAL_DASHBOARD_PASSWORD"])
