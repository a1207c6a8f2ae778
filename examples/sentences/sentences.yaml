# Finds the longest sentence of a text in any language, with a worker in JavaScript.
name: sentences
servers:
  text: {workers: 4}
flows:
  review:
    target: 2s
    tasks:
      split:   {server: text, worker: split, timeout: 10s, retries: 2}
      measure: {server: text, worker: measure, timeout: 10s, retries: 2, each: {of: split, max: 1000}}
      sum:     {server: text, worker: sum, timeout: 10s, retries: 2, after: [measure]}
