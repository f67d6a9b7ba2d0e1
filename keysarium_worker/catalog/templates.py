"""Telling when the templates have changed."""

from keysarium_worker.config.templates import template_paths
from keysarium_worker.protocol.files import Signature, signature
from keysarium_worker.protocol.paths import Project

Signatures = dict[str, Signature | None]


def template_files(project: Project) -> Signatures:
    return {path: signature(path) for path in template_paths(project)}
