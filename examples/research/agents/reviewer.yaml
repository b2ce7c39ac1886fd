description: Checks one claim against the notes
prompt: Search the notes for the claim that you are given, and judge it by the standards in your evidence.
tools: [search_notes]
limits: {max_requests: 4}
output_schema:
  type: object
  properties:
    supported: {type: boolean}
    reason: {type: string}
  required: [supported, reason]
ask_user: false
