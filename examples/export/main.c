#include <stdio.h>

#include "softmax.h"

int main(void) {
    double x[2][3] = {{1, 2, 3}, {0, 0, 0}};
    softmax_result0 y;
    stepwell_error error;
    if (softmax(&x[0][0], 2, 3, &y, &error) != STEPWELL_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    for (int64_t row = 0; row < y.shape[0]; row++) {
        for (int64_t column = 0; column < y.shape[1]; column++) {
            printf("%.4f ", y.data[row * y.strides[0] + column * y.strides[1]]);
        }
        printf("\n");
    }
    softmax_free(y.data);
    return 0;
}
