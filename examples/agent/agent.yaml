# An agent that reads questions from a stream, uses tools until it can answer, and publishes that.
name: agent
servers:
  model: {workers: 32}
  tools: {workers: 4}
  out: {workers: 1}

flows:
  question:
    source: {stream: QUESTIONS, subject: "questions.>"}
    per_key: {active: 1}                      # a conversation's answers keep their order
    target: 10s                               # for all rounds, from when the stream stored the question
    repeat: {while: {think: more}, max: 25}
    arrivals: {type: poisson, mean: 1s}
    tasks:
      think:
        server: model
        time: {type: exponential, mean: 800ms}
        http: "{{env.MODEL_URL}}/v1/chat"
        body: "{{data}}"
        outcomes: {more: 1, done: 1}          # read from the field "outcome" of the answer
        timeout: 60s
        retries: 2
      act:
        server: tools
        time: 50ms
        when: {think: more}
        handler: act                          # its output is the next round's data
      reply:
        server: out
        time: 1ms
        when: {think: done}
        publish: "answers.{{key}}"
        body: "{{inputs.think.answer}}"
      give-up:
        server: out
        time: 1ms
        when: {think: failed}
        publish: "answers.{{key}}"
        body: "Sorry, I cannot answer that."
