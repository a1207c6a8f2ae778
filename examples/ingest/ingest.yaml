# Documents become searchable: uploads within their target, and a backfill with what is left.
name: ingest
servers:
  cpu: {workers: 2}
  # The API allows 50 calls a second. Written as 50/s, the backfill could take a whole second's
  # calls at once, and an upload would wait for the next second.
  embedder: {workers: 8, limit: 5/100ms}
  index: {workers: 1}

x-tasks: &tasks
  split: {server: cpu, time: 1ms, handler: split}
  embed:
    server: embedder
    time: 20ms
    each: {of: split, max: 500, count: [1, 9]}
    http: "{{env.EMBED_URL}}/v1/embeddings"
    body: '{"input": {{json item}}}'
    timeout: 10s
    retries: 3
  index: {server: index, time: 1ms, handler: index, after: [embed]}

flows:
  upload:
    target: 2s
    allowed_misses: 1%
    per_key: {active: 1}
    arrivals: {type: poisson, mean: 500ms}
    tasks: *tasks
  backfill:
    background: true
    per_key: {active: 2}
    arrivals: {type: poisson, mean: 20s, batch: 100}
    tasks: *tasks
