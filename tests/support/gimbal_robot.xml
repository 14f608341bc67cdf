<!-- Three hinges on a body, in a right-handed order and in a left-handed one. -->
<mujoco model="gimbals">
  <default>
    <geom type="sphere" size="0.04" pos="0.02 0 -0.05"/>
  </default>
  <worldbody>
    <body name="base">
      <freejoint/>
      <geom/>
      <body name="thigh" pos="0 0.1 -0.05">
        <joint name="hip_x" axis="1 0 0"/>
        <joint name="hip_y" axis="0 1 0"/>
        <joint name="hip_z" axis="0 0 1"/>
        <geom/>
        <body name="shin" pos="0 0 -0.4">
          <joint name="knee" axis="0 1 0"/>
          <geom/>
          <body name="foot" pos="0.05 0 -0.4">
            <geom/>
          </body>
        </body>
      </body>
      <body name="upper arm" pos="0 -0.2 0.4" euler="20 -10 30">
        <joint name="shoulder_z" axis="0 0 1"/>
        <joint name="shoulder_x" axis="-1 0 0"/>
        <joint name="shoulder_y" axis="0 1 0"/>
        <geom/>
        <body name="forearm" pos="0 -0.3 0">
          <joint name="elbow" axis="0 0 1"/>
          <geom/>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
