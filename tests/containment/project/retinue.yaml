people: {support: {}}
