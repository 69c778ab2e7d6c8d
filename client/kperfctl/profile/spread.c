#include "client/kperfctl/profile/spread.h"

#include <math.h>
#include <stdlib.h>

#define OUTLIER_RUNS_MIN 5
#define OUTLIER_DEVIATIONS 10 /* median ones: about 6.7 standard deviations */

struct spread run_values_spread(const struct run_values *values) {
    struct spread spread = {.count = values->count};
    double squares = 0;

    for (size_t i = 0; i < values->count; i++) {
        double value = (double)values->items[i], step = value - spread.mean;

        spread.mean += step / (double)(i + 1);
        squares += step * (value - spread.mean);
    }
    spread.stddev = values->count > 1 ? sqrt(squares / (double)(values->count - 1)) : 0;
    return spread;
}

static int compare_values(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

size_t run_values_drop_outliers(struct run_values *values) {
    const uint64_t *items = values->items;
    size_t count = values->count, low = count / 2, high = low;

    if (count < OUTLIER_RUNS_MIN)
        return 0;
    qsort(values->items, count, sizeof(*items), compare_values);

    uint64_t median = items[count / 2];

    /* Outwards from the median, until over half of the values are inside. */
    while (high - low < count / 2) {
        if (high + 1 == count || (low && median - items[low - 1] < items[high + 1] - median))
            low--;
        else
            high++;
    }

    double deviation = (double)MAX(median - items[low], items[high] - median);
    double reach = MAX(OUTLIER_DEVIATIONS * deviation, ASSUMED_RUN_SPREAD * (double)median);

    while ((double)(items[values->count - 1] - median) > reach)
        values->count--;
    return count - values->count;
}

double spread_standard_error(struct spread spread) {
    return spread.count ? spread.stddev / sqrt((double)spread.count) : 0;
}

/* Student's t at 0.995. Between the rows it is close to linear in 1 / degrees. */
static double critical_t(double degrees) {
    static const struct {
        double degrees, t;
    } rows[] = {{1, 63.657}, {2, 9.925},  {3, 5.841},  {4, 4.604},  {5, 4.032},  {6, 3.707},
                {8, 3.355},  {10, 3.169}, {15, 2.947}, {30, 2.750}, {1e9, 2.576}};
    size_t i = 1;

    while (i + 1 < COUNT_OF(rows) && rows[i].degrees < degrees)
        i++;

    double low = 1 / rows[i].degrees, high = 1 / rows[i - 1].degrees;

    return rows[i].t + (rows[i - 1].t - rows[i].t) * (1 / degrees - low) / (high - low);
}

double spreads_noise(struct spread a, struct spread b) {
    double a_count = (double)a.count, b_count = (double)b.count;
    double a_stddev = a.count > 1 ? a.stddev : b.stddev;
    double b_stddev = b.count > 1 ? b.stddev : a.stddev;
    double a_part = a_stddev * a_stddev / a_count, b_part = b_stddev * b_stddev / b_count;
    double variance = a_part + b_part;

    if (variance == 0)
        return 0;

    double degrees = a.count < 2 || b.count < 2
                         ? a_count + b_count - 2
                         : variance * variance /
                               (a_part * a_part / (a_count - 1) + b_part * b_part / (b_count - 1));

    return critical_t(degrees) * sqrt(variance);
}
