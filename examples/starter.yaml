# A pipeline to start from: an interactive flow and a batch flow that share two servers.
#
#   weir sim FILE        simulates it
#   weir compare FILE    says which policy suits it
#   weir run FILE        runs it on an embedded broker
#
# "weir schema" prints a JSON Schema of this file, for your editor.

# How each server picks its next task. With targets, auto serves by deadline.
policy: auto

# A server is a queue with workers.
servers:
  api: {workers: 2}
  db: {workers: 1}

# Uncomment to admit work at no more than 90% of each server's capacity, after a burst of 2s.
# bound: {rate: 0.9, burst: 2s}

# A flow is a kind of job: a graph of tasks.
flows:
  checkout:
    priority: 1                               # for the policy "priority"
    target: 150ms                             # answer within this time,
    allowed_misses: 1%                        # for all but this share of jobs
    arrivals: {type: poisson, mean: 30ms}     # the load that sim, run and compare make
    tasks:
      # A task with only a time is emulated. To do real work, add one of
      #   run: [program, arg]    http: URL    worker: NAME    handler: GO_FUNCTION
      auth:  {server: api, time: 2ms}
      query: {server: db, time: {type: exponential, mean: 8ms}, after: [auth]}
      reply: {server: api, time: 3ms, after: [query]}

  export:
    target: 5s
    allowed_misses: 1%
    arrivals: {type: poisson, mean: 1s, batch: 20}
    tasks:
      read:   {server: db, time: {type: uniform, min: 10ms, max: 30ms}}
      format: {server: api, time: 25ms, after: [read]}
