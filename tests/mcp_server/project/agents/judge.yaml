prompt: You are judge.
output_schema:
  type: array
  items: {$ref: "#/$defs/score"}
  $defs:
    score: {type: integer}
