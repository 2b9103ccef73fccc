-- The margin of error of a sum or difference, from the margins `a` and `b` of its two terms
-- (Newcombe's method).
create macro combine_margins(a, b) as sqrt(a ** 2 + b ** 2);
