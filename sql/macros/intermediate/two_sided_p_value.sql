-- The two-sided normal tail probability of `z`, with a relative error under 0.3% for any z >= 0
-- (the approximation, and its constants, are Börjesson and Sundberg's).
create macro two_sided_p_value(z) as
least(exp(-z * z / 2) * sqrt(2 / pi()) / (0.661 * z + 0.339 * sqrt(z * z + 5.51)), 1);
