prompt: You are picky.
delegation.allow: [worker]
colleagues: {ask: [worker], timeout: 200ms}
