-- One contingency table cell's term of the likelihood-ratio (G) statistic.
create macro deviance(observed, expected) as
case when observed > 0 and expected > 0 then 2 * observed * ln(observed / expected) else 0 end;
