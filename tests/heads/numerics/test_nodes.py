import numpy as np
import torch
from sklearn.decomposition import PCA

from heads.numerics.nodes import NodeInputs
from tests.heads.digits import X


def test_principal_projection_matches_kept_columns_and_pca():
    features = X[:, 18:]
    values = (
        NodeInputs.from_features(torch.tensor(features))
        .project_to_principal_axes(5, 3, True)
        .values.numpy()[:, :-1]
    )
    expected = np.c_[features[:, :3], PCA(5).fit_transform(features[:, 3:])]
    np.testing.assert_allclose(np.abs(np.corrcoef(values.T, expected.T).diagonal(8)), 1, atol=1e-4)
