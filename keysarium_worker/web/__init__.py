"""The live page, the JSON API and Prometheus metrics. They read the folder, and know nothing of worker types."""
