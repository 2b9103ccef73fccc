-- Whether a problem increased enough to be listed beside a 'better' verdict on its aspect, even if
-- the increase is not significant. k / n is its current rate, and other_k / other_n the reference.
create macro is_increasing(verdict, k, n, other_k, other_n) as
verdict = 'worse' or (k >= 5 and share(k, n) >= 1.5 * share(other_k, other_n));
