"""Which lists earn clicks and money: experiments, attribution, and the report on them."""
