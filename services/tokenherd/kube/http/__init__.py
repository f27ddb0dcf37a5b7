"""HTTP to an API server, on kubernetes_asyncio's REST client."""
