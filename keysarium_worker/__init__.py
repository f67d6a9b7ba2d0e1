"""Background workers for AI-agent projects. The public API is `keysarium_worker.client` and `keysarium_worker.sdk`."""
