"""The two-class decision rules, one in each module.

A pattern xᵢ is the code of a training stimulus, and yᵢ = ±1 is its label. A probe is the code of a
test stimulus. `gram` is patterns × patterns, with the inner products ⟨xᵢ|xⱼ⟩.
"""
