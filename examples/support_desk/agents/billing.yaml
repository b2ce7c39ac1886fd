description: Refunds orders
prompt: Look the order up. Refund it if it was lost or damaged. Tell the customer plainly what you did, or why not.
tools: [find_order, refund]
ask_user: false
